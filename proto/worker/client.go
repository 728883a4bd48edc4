package worker

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"patchbay/app/dispatch"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/pki"
	"patchbay/app/run"
	"patchbay/store"
)

// Auto is the transport that means a socket if one can be had, and long poll otherwise.
const Auto = "auto"

// requestPatience is longer than any long poll.
const requestPatience = 40 * time.Second

// Client is a worker's way to a server.
type Client struct {
	// URL is the server's base URL, with its sub-path if it has one, and no final slash.
	URL, Token string
	NodeID     store.ID
	// Transport is http.DefaultTransport if nil.
	Transport http.RoundTripper
}

// NodeOfToken returns the node id that OpenLinker's SDKs derive from a token, so that a token can move between their workers and ours.
func NodeOfToken(token string) store.ID {
	sum := sha256.Sum256([]byte("openlinker/runtime-worker/token-scoped-node/v1\x00" + token))
	id := store.ID(sum[:16])
	id[6], id[8] = id[6]&0x0f|0x50, id[8]&0x3f|0x80
	return id
}

// Conn is an attached session, on either transport. It is safe for concurrent use.
type Conn interface {
	// Call sends a request. A Resume must name one attempt, and its answer is a *dispatch.Decision.
	Call(ctx context.Context, op Operation, request, answer any) error
	// Next waits for a *dispatch.Offer or a *dispatch.Cancel. It fails once the connection has.
	Next(ctx context.Context) (any, error)
	Close()
}

// HasCode reports whether err is a refusal with one of the codes.
func HasCode(err error, codes ...string) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && slices.Contains(codes, refusal.Code)
}

// IsFatal reports whether the server has said that this worker cannot go on.
func IsFatal(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && (fatalCodes[refusal.Code] != 0 || HasCode(err, string(fault.Forbidden), "RUNTIME_NODE_REVOKED", "RUNTIME_CREDENTIAL_BOUND",
		"RUNTIME_NODE_ENROLLMENT_CONFLICT", "RUNTIME_CONTRACT_UNSUPPORTED"))
}

func (c *Client) header() http.Header {
	header := http.Header{"Authorization": {"Bearer " + c.Token}, "Content-Type": {"application/json"}}
	header.Set(nodeHeader, c.NodeID.String())
	return header
}

// refusalIn reads a failed response. One that is not the server's own, such as a proxy's, is no Refusal.
func refusalIn(response *http.Response) error {
	var body refusalBody
	if json.UnmarshalRead(io.LimitReader(response.Body, dispatch.MaxMessageBytes), &body) != nil || body.Error == nil || body.Error.Code == "" {
		return fmt.Errorf("the server answered %s", response.Status)
	}
	return body.Error
}

// do leaves answer alone on a 204.
func (c *Client) do(ctx context.Context, method, path string, header http.Header, body []byte, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, requestPatience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = header
	response, err := cmp.Or(c.Transport, http.DefaultTransport).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode >= 300:
		return refusalIn(response)
	case response.StatusCode == http.StatusNoContent || answer == nil:
		_, err = io.Copy(io.Discard, response.Body)
		return err
	default:
		return json.UnmarshalRead(response.Body, answer, payload.Lenient)
	}
}

// Identify asks whose token this is.
func (c *Client) Identify(ctx context.Context) (identity Identity, err error) {
	err = c.do(ctx, http.MethodGet, identityPath, c.header(), nil, &identity)
	return identity, err
}

// Discovery is what a server tells workers about itself.
type Discovery struct {
	URLs struct {
		Runtime string `json:"runtime"`
	} `json:"base_urls"`
	Runtime struct {
		MutualTLS          bool   `json:"mtls_required"`
		CredentialEndpoint string `json:"credential_endpoint"`
	} `json:"runtime"`
}

// Discover reads the server's description.
func (c *Client) Discover(ctx context.Context) (found Discovery, err error) {
	err = c.do(ctx, http.MethodGet, "/.well-known/openlinker.json", http.Header{}, nil, &found)
	return found, err
}

// Enrol gets a certificate for a key. The first call binds the token to that key.
func (c *Client) Enrol(ctx context.Context, enrolment dispatch.Enrolment, key crypto.Signer) (issued Credential, err error) {
	request, err := pki.NewRequest(key)
	if err == nil {
		err = c.do(ctx, http.MethodPost, credentialsPath, c.header(), payload.Encode(credentialRequest{enrolment, request}), &issued)
	}
	return issued, err
}

// Delegate runs another agent on an attempt's behalf. With await, it waits a while for the child's
// end; either way, repeating it is safe, and says how the child now stands.
func (c *Client) Delegate(ctx context.Context, authority dispatch.Authority, d run.Delegation, await bool) (*run.ChildResult, error) {
	path, body := callAgentPath, payload.Encode(&d)
	if await {
		path = awaitAgentPath
	}
	header := c.header()
	header.Set("Authorization", "Bearer "+authority.Token)
	header.Set("Idempotency-Key", d.IdempotencyKey)
	header.Set(contextHeader, authority.Envelope)
	header.Set(proofHeader, authority.Proof(path, d.IdempotencyKey, body))
	var child run.ChildResult
	return &child, c.do(ctx, http.MethodPost, path, header, body, &child)
}

// inbox carries what a server pushes, until the connection ends.
type inbox struct {
	pushed chan any
	// alive ends with the connection, and its cause is why.
	alive   context.Context
	end     context.CancelCauseFunc
	reading sync.WaitGroup
}

func (in *inbox) open() {
	// There is room for an offer and a cancellation in every slot, so replies never wait behind them.
	in.pushed = make(chan any, 2*dispatch.MaxCapacity)
	in.alive, in.end = context.WithCancelCause(context.Background())
}

func (in *inbox) deliver(pushed any) {
	select {
	case in.pushed <- pushed:
	case <-in.alive.Done():
	}
}

func (in *inbox) Next(ctx context.Context) (any, error) {
	select {
	case pushed := <-in.pushed:
		return pushed, nil
	case <-in.alive.Done():
		return nil, context.Cause(in.alive)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
