// Bench measures a server through its public API, and checks every answer. It starts
// the Patchbay binary itself, or drives any server on loopback that speaks the API.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"time"
)

type settings struct {
	binary, dir, only string
	// url names a running server to measure in place of the binary, and reference one to compare with.
	url, token, referenceURL, referenceToken string
	duration                                 time.Duration
	stored                                   int
}

func main() {
	var s settings
	flag.StringVar(&s.binary, "binary", "bin/patchbay", "the binary to start and measure")
	flag.StringVar(&s.dir, "dir", "bin", "where to put its data; this should be a real disk")
	flag.StringVar(&s.url, "url", "", "measure the server at this loopback URL instead")
	flag.StringVar(&s.token, "token", "", "a creator's JWT or an admin token for -url")
	flag.StringVar(&s.referenceURL, "reference-url", "", "also measure the server at this loopback URL, and compare")
	flag.StringVar(&s.referenceToken, "reference-token", "", "a creator's JWT for -reference-url")
	flag.StringVar(&s.only, "only", "", "run only the scenarios whose names match this regular expression")
	flag.DurationVar(&s.duration, "duration", 10*time.Second, "how long each scenario runs")
	flag.IntVar(&s.stored, "stored", 0, "store this many runs first")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := bench(ctx, s, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}
