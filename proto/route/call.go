package route

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/julienschmidt/httprouter"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

// MaxBodyBytes is the largest request body.
const MaxBodyBytes = 8_000_000

// Call is one request and its answer.
type Call struct {
	W http.ResponseWriter
	R *http.Request
	// Caller is nil on a route that needs no credential.
	Caller *access.Principal

	site    *Site
	params  httprouter.Params
	query   url.Values
	started bool
	status  int
}

// Context ends when the client goes away.
func (c *Call) Context() context.Context { return c.R.Context() }

// Bearer returns the credential in the Authorization header, or "".
func (c *Call) Bearer() string { return BearerOf(c.R.Header.Get("Authorization")) }

// BearerOf is Bearer for the header's value.
func BearerOf(authorization string) string {
	scheme, secret, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "bearer") {
		return ""
	}
	return strings.TrimSpace(secret)
}

// Source names the client for throttling.
func (c *Call) Source() string { return SourceOf(c.site.client(c.R)) }

// SourceOf is Source for an address. One IPv6 customer has a whole /64.
func SourceOf(client netip.Addr) string {
	if network, err := client.Prefix(64); err == nil {
		return network.String()
	}
	return client.String()
}

// BaseURL starts every URL that the server gives out. Without a public_url, it is the one that the client used.
func (c *Call) BaseURL() string { return cmp.Or(c.site.PublicURL, "http://"+c.R.Host) }

// KnowsBaseURL reports whether BaseURL is surely the server's, and not a name that the client made up.
func (c *Call) KnowsBaseURL() bool {
	local, _ := c.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return c.site.PublicURL != "" || c.site.knowsHost(c.R.Host) || local != nil && local.String() == c.R.Host
}

// Location returns what to put in a Location header for one of the server's paths.
func (c *Call) Location(path string) string { return c.site.PublicURL + path }

// Param returns the path's nth parameter.
func (c *Call) Param(n int) string { return c.params[n].Value }

// ID returns the path's nth parameter, which must be a UUID.
func (c *Call) ID(n int) (store.ID, error) {
	id, ok := store.ParseID(c.Param(n))
	if !ok {
		return id, fault.BadRequest.New("%.60q in the path is not a UUID", c.Param(n))
	}
	return id, nil
}

// Query returns a query parameter, trimmed.
func (c *Call) Query(name string) string {
	if c.query == nil {
		c.query = c.R.URL.Query()
	}
	return strings.TrimSpace(c.query.Get(name))
}

// Number returns a query parameter that must be a whole number from 0, or fallback if it is not given.
func (c *Call) Number(name string, fallback int) (int, error) {
	return ParseNumber(name, c.Query(name), fallback)
}

// ParseNumber is Number for any text. A number too large for 32 bits is clamped.
func ParseNumber(name, text string, fallback int) (int, error) {
	if text == "" {
		return fallback, nil
	}
	number, err := strconv.ParseUint(text, 10, 31)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return fallback, fault.BadRequest.New("%s must be a whole number from 0, not %.40q", name, text)
	}
	return int(number), nil
}

// ReadBody gives use the body, which it must not keep.
func (c *Call) ReadBody(limit int64, use func(body []byte) error) error {
	tooLarge := func() error { return fault.TooLarge.New("the body is larger than the limit of %d bytes", limit) }
	if c.R.ContentLength > limit {
		return tooLarge()
	}
	body := buffers.Get().(*bytes.Buffer)
	defer recycle(body)
	body.Grow(int(min(max(c.R.ContentLength, 0), maxPooledBytes/2)) + bytes.MinRead)
	if _, err := body.ReadFrom(http.MaxBytesReader(c.W, c.R.Body, limit)); err != nil {
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			return tooLarge()
		}
		return fault.BadRequest.New("the body did not arrive whole; send it again")
	}
	return use(body.Bytes())
}

// Body returns a copy of the body, without the byte order mark and white space that may surround it.
func (c *Call) Body() (body jsontext.Value, err error) {
	err = c.ReadBody(MaxBodyBytes, func(read []byte) error {
		body = bytes.Clone(payload.Trim(read))
		return nil
	})
	return body, err
}

// Decode reads the JSON body. An empty one counts as {}.
func (c *Call) Decode(into any) error {
	return c.ReadBody(MaxBodyBytes, func(body []byte) error {
		if body = payload.Trim(body); len(body) == 0 {
			return nil
		}
		if strings.HasPrefix(strings.ToLower(c.R.Header.Get("Content-Type")), "text/plain") {
			return fault.BadRequest.New("send the body with Content-Type: application/json")
		}
		if err := payload.Decode(body, into); err != nil {
			return fault.BadRequest.New("the body cannot be read: %v", err)
		}
		return nil
	})
}
