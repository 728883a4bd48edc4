package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/agent"
	"patchbay/app/egress"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/outbound"
)

// TooLarge is the failure of something that is past MaxReplyBytes.
func TooLarge(what string) error {
	return run.Fail(run.CodeTooLarge, "%s is larger than the limit of %d bytes", what, MaxReplyBytes)
}

// Invalid is the failure of a reply that makes no sense.
func Invalid(cause error) error {
	return run.Fail(run.CodeInvalidResponse, "the agent's reply cannot be read: %v", cause)
}

// HTTPCode is the error code of a run whose agent answered with this status.
func HTTPCode(status int) string { return "HTTP_" + strconv.Itoa(status) }

// Refusal judges a reply whose status is not a success. Its body, which is often a proxy's page, may say more.
func Refusal(response *http.Response) (failure *run.Failure, body []byte) {
	status := response.StatusCode
	failure = &run.Failure{Code: HTTPCode(status)}
	if status < 400 {
		failure.Message = "the agent answered with a redirect, which is not followed; set endpoint_url to the final address"
		failure.AgentDown = true
		return failure.At(run.HopAddress), nil
	}
	body, _ = io.ReadAll(io.LimitReader(response.Body, MaxReplyBytes)) // the status stands, even if the body breaks off
	failure.Message = cmp.Or(strings.TrimSpace(string(body)), fmt.Sprintf("the agent answered %d %s", status, http.StatusText(status)))
	failure.AgentDown = status >= 500
	failure.Retryable = status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
	if status == http.StatusUnauthorized || status == http.StatusForbidden {
		failure.Hop = run.HopCredentials
	}
	return failure, body
}

// RPCError reads the error of a JSON-RPC response. It returns nil if there is none.
func RPCError(protocol string, reported jsontext.Value) *run.Failure {
	fields := payload.Open(reported)
	if fields.Get("code").Kind() != '0' {
		return nil
	}
	return &run.Failure{Code: protocol + "_" + string(fields.Get("code")), Message: fields.FirstText("message")}
}

// Explain makes a failure of any error from a call. One that is not a *run.Failure came from the network.
func Explain(err error, target *agent.Target) *run.Failure {
	if known, ok := errors.AsType[*run.Failure](err); ok {
		failure := *known // several calls may have waited for it
		failure.Message = redact(payload.Clip(failure.Message, 10_000), target)
		return &failure
	}
	if refusal, ok := errors.AsType[*egress.Refusal](err); ok {
		failure := run.Outage(run.CodeNotAllowed, "the agent was not called: %v", refusal)
		failure.Retryable = false
		return failure.At(run.HopAddress)
	}
	if notSent, ok := errors.AsType[*outbound.NotSent](err); ok {
		return run.Outage(run.CodeUnreachable, "could not connect to the agent, so it was not called: %s", outbound.Explain(notSent)).At(hopOf(notSent))
	}
	cause := redact(outbound.Explain(err), target)
	return run.Outage(run.CodeResultUnknown, "the connection broke, so the agent may or may not have done the work: %s", cause)
}

func hopOf(err *outbound.NotSent) string {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return run.HopAddress
	}
	if err.InHandshake {
		return run.HopTLS
	}
	return run.HopConnection
}

// secretWords are the stretches of a secret that no kind of escaping changes.
var secretWords = regexp.MustCompile(`[A-Za-z0-9]{6,}`)

// plainWord is a part of an address that a message may well hold for another reason, such as "agent", or the path /mcp.
var plainWord = regexp.MustCompile(`^([a-z]{0,11}|/.{0,3})$`)

// redact hides the agent's secret and its address, which an error page may quote to the caller.
func redact(message string, target *agent.Target) string {
	_, query, _ := strings.Cut(target.EndpointURL, "?")
	secrets := addressParts(target.EndpointURL)
	for _, secret := range []string{target.Secrets.AuthHeader, query} {
		if secret != "" {
			secrets = append(append(secrets, secret), secretWords.FindAllString(secret, -1)...)
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) }) // one may hold another
	for _, secret := range secrets {
		message = strings.ReplaceAll(message, secret, "[…]")
	}
	return message
}

// addressParts are the forms in which a page may quote a URL's host and path.
func addressParts(endpoint string) []string {
	address, err := url.Parse(endpoint)
	if err != nil || address.Host == "" {
		return nil
	}
	parts := append(secretWords.FindAllString(address.Path, -1), address.Path, address.EscapedPath())
	for _, host := range []string{address.Host, address.Hostname()} {
		parts = append(parts, host, strings.ToLower(host), "//"+host, host+address.EscapedPath())
	}
	return slices.DeleteFunc(parts, plainWord.MatchString)
}

// BeforeCall is Explain for an error at a hop that comes before the call, so that the agent has done nothing.
func BeforeCall(err error, target *agent.Target, hop string) *run.Failure {
	failure := Explain(err, target)
	if failure.Code == run.CodeResultUnknown {
		cause := redact(outbound.Explain(err), target)
		if errors.Is(err, context.DeadlineExceeded) {
			cause = "no answer came in time"
		}
		failure = run.Outage(run.CodeUnreachable, "the agent was not called, as its %s failed: %s", hop, cause)
	}
	return failure.At(hop)
}
