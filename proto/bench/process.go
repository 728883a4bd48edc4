package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"patchbay/app/payload"
	"patchbay/proto/server"
)

// process is a Patchbay that the benchmark started.
type process struct {
	server.Contact
	readyAfter time.Duration

	command *exec.Cmd
	log     bytes.Buffer
	exited  chan error
}

// startProcess runs `serve` with args, and waits for its ready file, which it puts in scratch.
func startProcess(ctx context.Context, binary, scratch string, args ...string) (*process, error) {
	readyFile := filepath.Join(scratch, "ready.json")
	p := &process{exited: make(chan error, 1)}
	p.command = exec.CommandContext(ctx, binary, append([]string{"serve", "--listen", "127.0.0.1:0", "--ready-file", readyFile}, args...)...)
	p.command.Stderr = &p.log
	began := time.Now()
	if err := p.command.Start(); err != nil {
		return nil, err
	}
	go func() { p.exited <- p.command.Wait() }()
	for {
		if contact, err := os.ReadFile(readyFile); err == nil {
			p.readyAfter = time.Since(began)
			return p, payload.Decode(contact, &p.Contact)
		}
		select {
		case err := <-p.exited:
			return nil, errors.Join(fmt.Errorf("the server did not start: %s", &p.log), err)
		case <-time.After(200 * time.Microsecond):
		}
	}
}

func (p *process) stop() error {
	if err := p.command.Process.Signal(os.Interrupt); err != nil {
		return err
	}
	return <-p.exited
}

// memory reads VmRSS or VmHWM, the peak, in MiB. Only Linux has them; elsewhere it is NaN.
func (p *process) memory(field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.command.Process.Pid))
	found := regexp.MustCompile(field + `:\s+(\d+) kB`).FindSubmatch(status)
	if found == nil {
		return math.NaN()
	}
	kilobytes, _ := strconv.ParseFloat(string(found[1]), 64)
	return kilobytes / 1024
}

func (p *process) peakMemory() string { return mebibytes(p.memory("VmHWM")) }

func timeToReady(ctx context.Context, binary, scratch string, args ...string) (time.Duration, error) {
	return medianOf(9, func() (time.Duration, error) {
		p, err := startProcess(ctx, binary, scratch, args...)
		if err != nil {
			return 0, err
		}
		return p.readyAfter, p.stop()
	})
}

// syncTime is what the disk takes to make one page durable.
func syncTime(dir string) (time.Duration, error) {
	file, err := os.CreateTemp(dir, "sync")
	if err != nil {
		return 0, err
	}
	took, err := medianOf(101, func() (time.Duration, error) {
		began := time.Now()
		_, err := file.WriteAt(make([]byte, 4096), 0)
		err = errors.Join(err, file.Sync())
		return time.Since(began), err
	})
	return took, errors.Join(err, file.Close())
}
