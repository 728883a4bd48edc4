package mcp

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/app/payload"
	"patchbay/proto/client"
	"patchbay/store"
)

// Bridge passes messages, unchanged, between a client on stdio and a server, until the client's input ends and
// all its calls are answered. It locates the server for each, so that it lives through the server's restarts.
func Bridge(ctx context.Context, stdin io.ReadCloser, stdout io.WriteCloser, locate func() (client.Client, error)) error {
	defer stdout.Close()
	defer stdin.Close()
	var calls sync.WaitGroup
	defer calls.Wait()
	var oneAtATime sync.Mutex
	send := func(line []byte) {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		_, _ = stdout.Write(append(line, '\n')) // a client that has gone closes our input too
	}
	reply := func(message jsonrpc.Message) {
		if line, err := jsonrpc.EncodeMessage(message); err == nil {
			send(line)
		}
	}
	messages, ended := make(chan jsonrpc.Message), make(chan error, 1)
	go func() { ended <- readClient(ctx, stdin, messages, send) }() // a read of stdin cannot be interrupted
	for session := store.NewID().String(); ; {
		select {
		case message := <-messages:
			calls.Go(func() {
				server, err := locate()
				if err == nil {
					err = converse(ctx, transportTo(server.With(sessionHeader, session)), message, reply)
				}
				if call, ok := message.(*jsonrpc.Request); ok && call.IsCall() && err != nil {
					reply(&jsonrpc.Response{ID: call.ID, Error: forClient(err)})
				}
			})
		case err := <-ended:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// readClient passes on a client's messages until its input ends, and refuses each line that is not one.
func readClient(ctx context.Context, stdin io.Reader, messages chan<- jsonrpc.Message, refuse func([]byte)) error {
	for lines := bufio.NewReader(stdin); ; {
		line, tooLong, err := readLine(lines, client.MaxEventBytes)
		line = payload.Trim(line)
		switch message, problem := jsonrpc.DecodeMessage(line); {
		case len(line) == 0:
		case tooLong:
			refuse(payload.Encode(errorResponse(nil, jsonrpc.CodeInvalidRequest, fmt.Sprintf("the request is larger than the limit of %d bytes", client.MaxEventBytes))))
		case problem != nil:
			refuse(payload.Encode(refuseUnreadable(line, problem)))
		default:
			select {
			case messages <- message:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func transportTo(server client.Client) mcp.Transport {
	return streamable(server.URL+Path, client.MaxEventBytes, func(request *http.Request) (*http.Response, error) {
		response, err := server.Do(request)
		if err == nil && response.StatusCode >= 300 && response.StatusCode != http.StatusBadRequest { // that one is in JSON-RPC's words
			return nil, client.RefusalOf(response)
		}
		return response, err
	})
}

func forClient(err error) *jsonrpc.Error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	} else if reported, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return reported
	}
	return &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "Patchbay: " + err.Error()}
}
