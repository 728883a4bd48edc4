package route

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/store"
)

// Options are what a Router is made of.
type Options struct {
	Site *Site
	// Authenticate finds who holds a credential.
	Authenticate func(ctx context.Context, secret, source string) (*access.Principal, error)
	// Admit may refuse a source's request, as one too many. It may be nil.
	Admit func(source string) error
	// ErrorFormats holds, by the start of their paths, those of surfaces that have their own.
	ErrorFormats map[string]ErrorFormat
	Log          *slog.Logger
}

// Router is the server's one http.Handler.
type Router struct {
	Options
	table table
}

// NewRouter returns a handler for the routes.
func NewRouter(options Options, routes []Route) *Router {
	return &Router{Options: options, table: newTable(routes)}
}

func (router *Router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	call := &Call{W: w, R: r, site: router.Site}
	id := requestID(r)
	w.Header()["X-Request-Id"] = []string{id}
	began := time.Now()

	err := router.serve(call)
	level := slog.LevelDebug
	if err != nil {
		if !call.started {
			call.fail(fault.From(err), router.errorFormat(r))
		}
		if IsServerFault(err) {
			level = slog.LevelError
		}
	}
	// Neither the query nor any header is logged: they can hold secrets.
	if router.Log.Enabled(r.Context(), level) {
		router.Log.Log(r.Context(), level, "request", "method", r.Method, "path", r.URL.Path, "status", call.status,
			"took", time.Since(began), "id", id, "error", err)
	}
}

// IsServerFault reports whether an error is one for the operator to see.
func IsServerFault(err error) bool {
	return fault.Internal.Is(err) || errors.Is(err, store.ErrUnavailable)
}

func requestID(r *http.Request) string {
	if id := r.Header.Get("X-Request-Id"); id != "" && len(id) <= 200 {
		return id
	}
	return store.NewID().String()
}

func (router *Router) serve(call *Call) (err error) {
	defer fault.Recover(&err)
	if answered, err := router.Site.admit(call); answered || err != nil {
		return err
	}
	found, err := router.find(call)
	if err != nil {
		return err
	}
	call.params = found.params
	source := call.Source()
	if router.Admit != nil && !found.route.Unlimited {
		if err := router.Admit(source); err != nil {
			return err
		}
	}
	if found.route.Needs != Anyone {
		if call.Caller, err = router.Authenticate(call.Context(), call.Bearer(), source); err != nil {
			return err
		}
	}
	if needs := found.route.Needs; needs != Anyone && needs != AnyUser {
		if err := call.Caller.RequireSome(needs); err != nil {
			return err
		}
	}
	return found.route.Handle(call)
}

func (router *Router) errorFormat(r *http.Request) ErrorFormat {
	for _, path := range router.Site.paths(r.URL.Path) {
		for prefix, format := range router.ErrorFormats {
			if strings.HasPrefix(path, prefix) {
				return format
			}
		}
	}
	return usualErrorFormat
}

func (router *Router) find(call *Call) (*match, error) {
	method := call.R.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	paths := router.Site.paths(call.R.URL.Path)
	for _, path := range paths {
		if found := router.table.find(method, path); found != nil {
			return found, nil
		}
	}
	for _, path := range paths {
		if allowed := strings.Join(router.table.methods(path), ", "); allowed != "" {
			call.W.Header().Set("Allow", allowed)
			return nil, fault.WrongMethod.New("this path takes %s, not %.20s", allowed, call.R.Method)
		}
	}
	return nil, fault.NotFound.New("there is no route %.200q", call.R.URL.Path)
}
