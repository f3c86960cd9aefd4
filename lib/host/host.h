/* What this host has: its kind of KVM, and thaw's own files. */
#ifndef LIB_HOST_HOST_H
#define LIB_HOST_HOST_H

#include "base/error.h"

/* A THAW_KVM_ value. */
uint32_t host_kvm_kind(void);

/* Each failure is THAW_E_NO_KVM, and says what to do. */
int32_t host_open_kvm(int *fd, thaw_error *error);
int32_t host_check_runs_linux(uint32_t kvm_kind, thaw_error *error);

#endif
