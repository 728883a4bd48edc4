package a2a

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"mime"
	"net/http"
	"net/url"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	a2alog "github.com/a2aproject/a2a-go/v2/log"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/proto/rest"
	"patchbay/proto/route"
	"patchbay/store"
)

const agentsPath = rest.Prefix + "/a2a/agents"

// quiet takes the library's log, which is of clients that left. Errors of ours reach the router's.
var quiet = slog.New(slog.DiscardHandler)

// Routes returns the routes of the cards, and of both HTTP bindings.
func (s *Server) Routes() []route.Route {
	cards := map[string]cardForm{
		agentsPath + "/{slug}": byVersion, agentsPath + "/{slug}/": byVersion, agentsPath + "/{slug}" + cardPath: byVersion,
		rest.Prefix + "/agents/{slug}/agent-card.json": hybrid, rest.Prefix + "/agents/{slug}/agent-card.extended.json": extendedHybrid,
	}
	routes := []route.Route{{Method: "GET", Path: keysPath, Handle: s.serveKeys}}
	for path, form := range cards {
		routes = append(routes, route.Route{Method: "GET", Path: path, Handle: s.serveCard(form)})
	}
	return append(routes, s.bindings(agentsPath, route.AnyUser, func(c *route.Call) (*access.Principal, string, error) {
		return c.Caller, c.Param(0), nil
	})...)
}

// WorkerRoutes repeats the bindings below a prefix, for a worker that serves A2A for its own agent, whatever the path's slug.
func (s *Server) WorkerRoutes(prefix string, onBehalf func(*route.Call) (*access.Principal, store.ID, error)) []route.Route {
	return s.bindings(prefix+"/a2a-proxy/agents", route.Anyone, func(c *route.Call) (*access.Principal, string, error) {
		owner, agent, err := onBehalf(c)
		return owner, agent.String(), err
	})
}

// binding answers a request whose body has been read.
type binding func(*exchange, *route.Call, []byte) error

// Handler answers a request for an agent, from a caller that its route has identified.
type Handler func(c *route.Call, caller *access.Principal, agent string) error

func (s *Server) handlerOf(serve binding) Handler {
	return func(c *route.Call, caller *access.Principal, agent string) error {
		body, err := c.Body()
		if err != nil {
			return err
		}
		fromSDK := c.R.Header.Get("X-OpenLinker-SDK") != ""
		return serve(&exchange{Server: s, caller: caller, slug: agent, site: siteOf(c), fromSDK: fromSDK, adapter: adapter{relay: c.Relay()}}, c, body)
	}
}

func keepAlive() a2asrv.TransportOption { return a2asrv.WithTransportKeepAlive(route.KeepAlive) }

// RPCHandler returns the JSON-RPC binding.
func (s *Server) RPCHandler() Handler {
	libraries := map[dialect]http.Handler{version1: a2asrv.NewJSONRPCHandler(s, keepAlive()), version03: a2av0.NewJSONRPCHandler(s, keepAlive())}
	return s.handlerOf(func(x *exchange, c *route.Call, body []byte) error { return x.serveRPC(c, body, libraries) })
}

func (s *Server) bindings(prefix, needs string, identify func(*route.Call) (*access.Principal, string, error)) (routes []route.Route) {
	add := func(method, path string, handle Handler) {
		routes = append(routes, route.Route{Method: method, Path: prefix + "/{slug}" + path, Needs: needs, Handle: func(c *route.Call) error {
			caller, agent, err := identify(c)
			if err != nil {
				return err
			}
			return handle(c, caller, agent)
		}})
	}
	rpc := s.RPCHandler()
	add("POST", "", rpc)
	add("POST", "/", rpc)

	library := a2asrv.NewRESTHandler(s, keepAlive())
	// The first path is the standard one. The rest are OpenLinker's other names for it.
	resource := func(methods string, paths ...string) {
		for method := range strings.FieldsSeq(methods) {
			for _, path := range paths {
				add(method, path, s.handlerOf(func(x *exchange, c *route.Call, body []byte) error { return x.serveREST(c, body, library, paths[0]) }))
			}
		}
	}
	resource("POST", "/message:send")
	resource("POST", "/message:stream")
	resource("GET", "/extendedAgentCard")
	resource("GET", "/tasks")
	resource("GET", "/tasks/{id}")
	resource("POST", "/tasks/{id}:cancel", "/tasks/{id}/cancel")
	resource("GET POST", "/tasks/{id}:subscribe", "/tasks/{id}/subscribe")
	resource("GET POST", "/tasks/{id}/pushNotificationConfigs", "/tasks/{id}/pushNotificationConfig")
	resource("GET DELETE", "/tasks/{id}/pushNotificationConfigs/{config}", "/tasks/{id}/pushNotificationConfig/{config}")
	return routes
}

// askedVersion returns the version that a request names, as major.minor, or "".
func askedVersion(c *route.Call) string {
	asked := strings.TrimSpace(c.R.Header.Get(a2a.SvcParamVersion))
	if asked == "" && c.R.URL.RawQuery != "" {
		asked = cmp.Or(c.Query(a2a.SvcParamVersion), c.Query("a2a_version"), c.Query("version"))
	}
	return shortVersion(asked)
}

func shortVersion(version string) string {
	numbers := append(strings.Split(strings.TrimPrefix(strings.ToLower(version), "v"), "."), "0")
	if version == "" {
		return ""
	}
	return numbers[0] + "." + numbers[1]
}

// checkVersion refuses only an unknown version. A request's own form says which of the two it is in.
func checkVersion(asked string) error {
	if asked != "" && asked != version1.version() && asked != version03.version() {
		return a2a.NewError(a2a.ErrVersionNotSupported, fmt.Sprintf("A2A-Version %.20q is not supported; use 1.0 or 0.3", asked))
	}
	return nil
}

func checkContentType(c *route.Call, body []byte) error {
	// What curl sends by default is taken for JSON, as in the REST API.
	switch mediaType, _, _ := mime.ParseMediaType(c.R.Header.Get("Content-Type")); {
	case len(body) == 0, mediaType == "", mediaType == "application/x-www-form-urlencoded", strings.HasSuffix(mediaType, "json"):
		return nil
	}
	return unsupportedType("send the body with Content-Type: application/json")
}

// checkState refuses the filter that the library would take for none.
func checkState(state string) error {
	if state != "" && state != a2a.TaskStateUnspecified.String() && a2a.TaskStateFromString(state) == a2a.TaskStateUnspecified {
		return fault.Invalid.New("status must be a task's state, such as %s, not %.40q", a2a.TaskStateWorking, state)
	}
	return nil
}

func (x *exchange) relayTo(c *route.Call, library http.Handler, body []byte, adjust func(*http.Request)) error {
	c.W.Header().Set(a2a.SvcParamVersion, x.dialect.version())
	request := x.relay.Request(a2alog.AttachLogger(x.into(c.Context()), quiet), body)
	if adjust != nil {
		adjust(request)
	}
	return x.relay.Serve(library, request)
}

// serveREST has the library answer as if for the standard path. It gets no body: readParams reads that.
func (x *exchange) serveREST(c *route.Call, body []byte, library http.Handler, path string) error {
	x.params = jsontext.Value("{}")
	wrongType := checkContentType(c, body)
	if wrongType != nil {
		x.relay.Refuse(http.StatusUnsupportedMediaType, 0)
		x.relay.Mend = replacing(`"code":400`, `"code":415`)
	} else if len(body) > 0 {
		x.refusal = unreadable(payload.Decode(body, &x.params))
	}
	x.refusal = cmp.Or(wrongType, checkVersion(askedVersion(c)), x.refusal, checkState(c.Query("status")))
	if strings.Contains(path, "{id}") {
		if _, isID := store.ParseID(c.Param(1)); !isID {
			x.refusal = cmp.Or(x.refusal, noSuchTask(a2a.TaskID(c.Param(1))))
		}
	}
	address := &url.URL{Path: path, RawQuery: camelCaseQuery(c.R.URL)}
	for i, name := range []string{"{id}", "{config}"} {
		if strings.Contains(path, name) && x.refusal == nil {
			address.Path = strings.Replace(address.Path, name, c.Param(i+1), 1)
		}
	}
	return x.relayTo(c, library, []byte("{}"), func(request *http.Request) { request.URL = address })
}

// camelCaseQuery respells the names that the library would drop in silence.
func camelCaseQuery(address *url.URL) string {
	if !strings.Contains(address.RawQuery, "_") {
		return address.RawQuery
	}
	query := url.Values{}
	for name, values := range address.Query() {
		query[camelCase(name)] = values
	}
	return query.Encode()
}

func unreadable(err error) error {
	if err != nil {
		return a2a.NewError(a2a.ErrParseError, "the body cannot be read: "+err.Error())
	}
	return nil
}

func replacing(old, replacement string) func([]byte) []byte {
	return func(piece []byte) []byte { return bytes.Replace(piece, []byte(old), []byte(replacement), 1) }
}
