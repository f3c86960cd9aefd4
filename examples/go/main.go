// Embeds libthaw through cgo, and does to it what a Go program may: threads come and go under its
// calls, and a monitor is killed. With thaw installed, `go run .` is all it takes.
package main

import (
	"errors"
	"fmt"
	"log"
	"runtime"
	"strings"
	"sync"
	"syscall"
)

// The main thread never ends, so it is kept out of onDoomedThread's reach.
func init() { runtime.LockOSThread() }

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// onDoomedThread does work on a thread that ends straight afterwards.
func onDoomedThread(work func()) {
	done := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		work()
		close(done)
	}()
	<-done
}

func shareBetweenGoroutines(sandbox *Sandbox) {
	const goroutines = 8
	var group sync.WaitGroup
	for i := 0; i < goroutines; i++ {
		group.Add(1)
		go func(i int) {
			defer group.Done()
			must(sandbox.Run(fmt.Sprintf("echo %d >>/tmp/seen", i)))
			onDoomedThread(func() { must(sandbox.Run(fmt.Sprintf("echo %d >>/tmp/seen", i))) })
		}(i)
	}
	group.Wait()
	fmt.Println("commands run:", len(strings.Fields(must(sandbox.Run("cat /tmp/seen")))))
}

func killMonitorUnderCall(sandbox *Sandbox) {
	outcome := make(chan error)
	go func() {
		_, err := sandbox.Run(": >/tmp/sleeping; sleep 1000")
		outcome <- err
	}()
	must(sandbox.Run("until [ -e /tmp/sleeping ]; do sleep 0.1; done"))
	if err := syscall.Kill(must(sandbox.MonitorPid()), syscall.SIGKILL); err != nil {
		log.Fatal(err)
	}
	var failure *Error
	if err := <-outcome; !errors.As(err, &failure) {
		log.Fatal("expected a failure of thaw, got: ", err)
	}
	fmt.Println("a killed monitor is an error value:", failure.Name)
}

func main() {
	var first, second *Sandbox
	onDoomedThread(func() { first = must(NewSandbox()) })
	defer first.Close()
	onDoomedThread(func() { second = must(NewSandbox()) })
	defer second.Close()

	shareBetweenGoroutines(first)
	killMonitorUnderCall(first)
	fmt.Print(must(second.Run("echo the other sandbox is unharmed")))
}
