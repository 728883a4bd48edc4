package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"time"

	"patchbay/proto/client"
)

// benchmark is one run of the benchmark.
type benchmark struct {
	settings
	out       io.Writer
	selected  *regexp.Regexp
	agentsURL string
	// reference is nil unless there is a server to compare with.
	reference *target
	bare      measurement
}

func bench(ctx context.Context, s settings, out io.Writer) (err error) {
	b := &benchmark{settings: s, out: out}
	if b.selected, err = regexp.Compile(s.only); err != nil {
		return err
	}
	var stopAgents func() error
	if b.agentsURL, stopAgents, err = startAgents(ctx, min(s.duration, 4*time.Second)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopAgents()) }()
	if s.referenceURL != "" {
		if b.reference, err = prepare(ctx, client.Client{URL: s.referenceURL, Token: s.referenceToken}, b.agentsURL); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "%s/%s, %d cores shared with the load, %v for each scenario, %d runs stored first\n",
		runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), s.duration, s.stored)
	if s.url == "" {
		return b.measureBinary(ctx)
	}
	subject, err := prepare(ctx, client.Client{URL: s.url, Token: s.token}, b.agentsURL)
	if err != nil {
		return err
	}
	return b.measureServer(ctx, subject, func() string { return "-" })
}

func (b *benchmark) fact(name string, value any) { fmt.Fprintf(b.out, "%-28s %v\n", name, value) }

func (b *benchmark) measureBinary(ctx context.Context) (err error) {
	scratch, err := os.MkdirTemp(b.dir, "bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if err := b.measureFootprint(ctx, scratch); err != nil {
		return err
	}

	data := []string{"--data", filepath.Join(scratch, "data")}
	err = b.withServer(ctx, scratch, data, func(p *process, t *target) error {
		b.fact("memory, idle", mebibytes(p.memory("VmRSS")))
		return b.measureServer(ctx, t, p.peakMemory)
	})
	if err == nil {
		err = b.measureHosted(ctx, scratch)
	}
	if err != nil {
		return err
	}
	restart, err := timeToReady(ctx, b.binary, scratch, data...)
	b.fact("\nready, on the data above    ", rounded(restart))
	return err
}

func (b *benchmark) withServer(ctx context.Context, scratch string, args []string, use func(*process, *target) error) error {
	p, err := startProcess(ctx, b.binary, scratch, args...)
	if err != nil {
		return err
	}
	t, err := prepare(ctx, client.Client{URL: p.URL, Token: p.AdminToken}, b.agentsURL)
	if err == nil {
		err = use(p, t)
		t.transport.CloseIdleConnections()
	}
	return errors.Join(err, p.stop())
}

func (b *benchmark) measureFootprint(ctx context.Context, scratch string) error {
	sync, syncErr := syncTime(scratch)
	ready, readyErr := timeToReady(ctx, b.binary, scratch, "--ephemeral")
	binary, err := os.Stat(b.binary)
	if err = errors.Join(syncErr, readyErr, err); err != nil {
		return err
	}
	b.fact("disk sync", rounded(sync))
	b.fact("binary", fmt.Sprintf("%.1f MB", float64(binary.Size())/1e6))
	b.fact("ready, --ephemeral", rounded(ready))
	if os.Getenv("DATABASE_URL") != "" {
		return nil // the rest looks at SQLite's files
	}
	if b.selected.MatchString("idle workers") {
		if err := b.measureIdleWorkers(ctx, scratch); err != nil {
			return err
		}
	}

	// A clean stop folds the log into the database, which then holds everything.
	count, dir := max(1, int(b.duration/time.Millisecond)), filepath.Join(scratch, "sized")
	err = b.withServer(ctx, scratch, []string{"--data", dir}, func(_ *process, t *target) error {
		_, err := storeRuns(ctx, t, count)
		return err
	})
	if err != nil {
		return err
	}
	database, err := os.Stat(filepath.Join(dir, "patchbay.db"))
	if err == nil {
		b.fact("disk per small run", fmt.Sprintf("%d bytes, over %d runs", database.Size()/int64(count), count))
	}
	return err
}

const columns = "%-28s %8v %9v %9v %9v %8v %11v   %v\n"

func (b *benchmark) measureServer(ctx context.Context, subject *target, peakMemory func() string) (err error) {
	if b.stored > 0 {
		if _, err := storeRuns(ctx, subject, b.stored); err != nil {
			return err
		}
	}
	fmt.Fprintf(b.out, "\n"+columns, "scenario", "callers", "per s", "median", "p99", "of bare", "peak memory", "against the reference")
	if b.bare, err = (load{callers: usualCallers, duration: b.duration}).measure(ctx, bare(subject, b.agentsURL)); err != nil {
		return err
	}
	b.row(scenario{name: "bare: the agent alone", callers: usualCallers}, b.bare, "", "")

	for _, s := range scenarios {
		if !b.selected.MatchString(s.name) {
			continue
		}
		if err := b.measureRow(ctx, s, subject, peakMemory); err != nil {
			return err
		}
	}
	return nil
}

func (b *benchmark) measureRow(ctx context.Context, s scenario, subject *target, peakMemory func() string) error {
	ours, err := b.measure(ctx, s, subject)
	if err != nil {
		return err
	}
	comparison := s.goal
	if b.reference != nil && !s.ownFeature {
		theirs, err := b.measure(ctx, s, b.reference)
		if err != nil {
			return fmt.Errorf("the reference: %w", err)
		}
		comparison = fmt.Sprintf("%.1f× %.0f/s; median %.1f× lower than %v",
			ours.perSecond/theirs.perSecond, theirs.perSecond, theirs.median.Seconds()/ours.median.Seconds(), rounded(theirs.median))
	}
	b.row(s, ours, peakMemory(), comparison)
	return nil
}

func (b *benchmark) measure(ctx context.Context, s scenario, t *target) (measured measurement, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	call, err := s.prepare(ctx, t)
	if err == nil {
		measured, err = load{callers: s.callers, duration: b.duration}.measure(ctx, call)
	}
	if err != nil {
		return measured, fmt.Errorf("%s: %w", s.name, err)
	}
	measured.perSecond *= float64(max(s.each, 1))
	return measured, nil
}

func (b *benchmark) row(s scenario, m measurement, memory, comparison string) {
	share := "" // only a like load can be compared
	if s.callers == usualCallers {
		share = fmt.Sprintf("%.1f%%", 100*m.perSecond/b.bare.perSecond)
	}
	fmt.Fprintf(b.out, columns, s.name, s.callers, int(m.perSecond), rounded(m.median), rounded(m.p99), share, memory, comparison)
}

func mebibytes(n float64) string { return fmt.Sprintf("%.1f MiB", n) }

func rounded(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }
