#pragma once

/* Plays a host that lacks a system call, for this thread and all that it starts. */
void make_call_fail(long call);
