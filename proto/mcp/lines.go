package mcp

import (
	"bufio"
	"errors"
	"regexp"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// lineEdge is how much of each end of a line is enough to tell what it answers.
const lineEdge = 1024

// readLine returns a line or, if that is past the limit, only its two ends. The last line comes with the error.
func readLine(from *bufio.Reader, limit int) (line []byte, tooLong bool, err error) {
	for {
		piece, err := from.ReadSlice('\n')
		line = append(line, piece...)
		if tooLong = tooLong || len(line) > limit+len("\r\n"); tooLong {
			line = append(line[:lineEdge], line[len(line)-lineEdge:]...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, tooLong, err
		}
	}
}

const (
	versionMember = `(?:\s*"jsonrpc"\s*:\s*"2\.0"\s*,)?`
	idMember      = `\s*"id"\s*:\s*(\d+)\s*`
)

// Libraries differ in the order of a message's members, and so in where its id is.
var (
	messageStart  = regexp.MustCompile(`\{\s*"(?:jsonrpc|id|result|error|method)"\s*:`)
	responseStart = regexp.MustCompile(`^\{` + versionMember + `(?:` + idMember + `,)?` + versionMember + `\s*"(?:result|error)"`)
	responseEnd   = regexp.MustCompile(`,` + idMember + `(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}$`)
)

// afterNoise skips what a program printed, without a line break, before a message.
func afterNoise(line []byte) []byte {
	if found := messageStart.FindIndex(line); found != nil {
		return line[found[0]:]
	}
	return line
}

// answeredBy tells, from its ends alone, which request a response that cannot be decoded was for.
func answeredBy(response []byte) (id jsonrpc.ID, known bool) {
	found := responseStart.FindSubmatch(response)
	if found != nil && found[1] == nil {
		found = responseEnd.FindSubmatch(response[max(0, len(response)-lineEdge):])
	}
	if found == nil {
		return id, false
	}
	number, _ := strconv.ParseFloat(string(found[1]), 64)
	id, err := jsonrpc.MakeID(number)
	return id, err == nil
}

func unreadable(cause error) error { return invalid("the server's reply cannot be read: %v", cause) }
