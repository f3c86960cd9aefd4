package main

/*
#cgo LDFLAGS: -lthaw
#include <stdlib.h>
#include <thaw.h>
*/
import "C"

import (
	"fmt"
	"unsafe"
)

// Error is a failure of libthaw. It comes back from the call itself, and not through a
// thread-local variable, so it does not matter on which thread a goroutine finds itself.
type Error struct{ Name, Message string }

func (e *Error) Error() string { return e.Name + ": " + e.Message }

func check(code C.int32_t, failure *C.thaw_error) error {
	if code == C.THAW_OK {
		return nil
	}
	return &Error{C.GoString(C.thaw_error_name(code)), C.GoString(&failure.message[0])}
}

// Sandbox is a running microVM. Any number of goroutines may use one.
type Sandbox struct{ handle *C.thaw_sandbox }

// NewSandbox restores the default image.
func NewSandbox() (*Sandbox, error) {
	var failure C.thaw_error
	var store *C.thaw_store
	if err := check(C.thaw_store_open(nil, &store, &failure), &failure); err != nil {
		return nil, err
	}
	defer C.thaw_store_close(store)
	var handle *C.thaw_sandbox
	if err := check(C.thaw_sandbox_create(store, nil, &handle, &failure), &failure); err != nil {
		return nil, err
	}
	return &Sandbox{handle}, nil
}

// Run returns the stdout of a shell command.
func (s *Sandbox) Run(script string) (string, error) {
	// cgo forbids Go pointers inside what it is given, so the list lives in C's memory.
	words := []string{"sh", "-c", script}
	argv := (**C.char)(C.calloc(C.size_t(len(words)+1), C.size_t(unsafe.Sizeof(uintptr(0)))))
	defer C.free(unsafe.Pointer(argv))
	slots := unsafe.Slice(argv, len(words))
	for i, word := range words {
		slots[i] = C.CString(word)
		defer C.free(unsafe.Pointer(slots[i]))
	}

	var failure C.thaw_error
	options := C.thaw_exec_options{size: C.sizeof_thaw_exec_options, argv: argv}
	result := C.thaw_run_result{size: C.sizeof_thaw_run_result}
	code := C.thaw_sandbox_run(s.handle, &options, nil, 0, &result, &failure)
	if err := check(code, &failure); err != nil {
		return "", err
	}
	defer C.thaw_free(unsafe.Pointer(result.out))
	defer C.thaw_free(unsafe.Pointer(result.err))
	if result.status != 0 {
		return "", fmt.Errorf("status %d: %s", result.status, C.GoString(result.err))
	}
	return C.GoStringN(result.out, C.int(result.out_length)), nil
}

// MonitorPid is the host process that holds the VM.
func (s *Sandbox) MonitorPid() (int, error) {
	var failure C.thaw_error
	usage := C.thaw_usage{size: C.sizeof_thaw_usage}
	err := check(C.thaw_sandbox_usage(s.handle, &usage, &failure), &failure)
	return int(usage.monitor_pid), err
}

// Close ends the guest. No other call may be under way.
func (s *Sandbox) Close() { C.thaw_sandbox_destroy(s.handle) }
