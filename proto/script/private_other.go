//go:build !linux

package script

// keepPrivate can be arranged only on Linux.
func keepPrivate() {}
