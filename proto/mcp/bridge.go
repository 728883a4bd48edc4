package mcp

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/proto/client"
	"patchbay/store"
)

// Bridge passes messages, unchanged, between a client on stdio and a server, until the client's input ends and
// all its calls are answered. It locates the server for each, so that it lives through the server's restarts.
func Bridge(ctx context.Context, stdin io.ReadCloser, stdout io.WriteCloser, locate func() (client.Client, error)) error {
	local, err := (&mcp.IOTransport{Reader: stdin, Writer: stdout, MaxLineLength: client.MaxEventBytes}).Connect(ctx)
	if err != nil {
		return err
	}
	defer local.Close()
	var calls sync.WaitGroup
	defer calls.Wait()
	session := store.NewID().String()
	reply := func(message jsonrpc.Message) { _ = local.Write(ctx, message) } // a client that has gone closes our input too
	for {
		message, err := local.Read(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		calls.Go(func() {
			server, err := locate()
			if err == nil {
				err = converse(ctx, transportTo(server.With(sessionHeader, session)), message, reply)
			}
			if call, ok := message.(*jsonrpc.Request); ok && call.IsCall() && err != nil {
				reply(&jsonrpc.Response{ID: call.ID, Error: forClient(err)})
			}
		})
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
