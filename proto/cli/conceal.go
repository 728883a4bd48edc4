package cli

import (
	"os"
	"strings"
	"unsafe"
)

// conceal blanks a flag's value in the command line that `ps` shows to other users and to our own scripts,
// and returns a copy. os.Args points into the very memory that `ps` reads.
func conceal(flag, secret string) string {
	secret = strings.Clone(secret)
	for i, argument := range os.Args[1:] {
		if argument == secret && os.Args[i] == flag || argument == flag+"="+secret {
			shown := unsafe.Slice(unsafe.StringData(argument), len(argument)) //nolint:gosec // see above
			copy(shown[len(shown)-len(secret):], strings.Repeat("*", len(secret)))
		}
	}
	return secret
}
