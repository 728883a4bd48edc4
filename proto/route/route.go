// Package route is what every HTTP surface shares: the route table, and reading and answering a request.
package route

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/julienschmidt/httprouter"
)

// What a route may need in place of a permission.
const (
	// Anyone needs no user's credential.
	Anyone = ""
	// AnyUser needs one, and leaves the permission to the handler.
	AnyUser = "*"
)

// Route is one row of the route table.
type Route struct {
	// Path marks each parameter as {name}. They are read by position, from 0. It may end with a :verb.
	Method, Path string
	// Needs is Anyone, AnyUser, or a permission that the caller must hold for at least one resource.
	Needs  string
	Handle func(*Call) error
	// Unlimited routes are exempt from the operator's rate limit.
	Unlimited bool
}

// Override returns both tables as one, in which the second's routes take the place of the first's.
func Override(routes, stronger []Route) []Route {
	return append(slices.DeleteFunc(routes, func(r Route) bool {
		return slices.ContainsFunc(stronger, func(other Route) bool { return other.Method == r.Method && other.Path == r.Path })
	}), stronger...)
}

// table finds routes. httprouter cannot hold a fixed segment beside a parameter, such as
// /agents/check-slug and /agents/{slug}. So routes get one router for each pattern of
// fixed and variable segments, and those that are fixed for longer are asked first.
type table struct {
	routers []*httprouter.Router
}

func newTable(routes []Route) table {
	byShape := map[string]*httprouter.Router{}
	for _, route := range routes {
		segments := strings.Split(verbAsSegment(route.Path), "/")
		shape := make([]byte, len(segments))
		for i, segment := range segments {
			if strings.HasPrefix(segment, "{") {
				shape[i], segments[i] = 1, ":"+strconv.Itoa(i)
			}
		}
		key := strings.TrimRight(string(shape), "\x00")
		byShape[key] = cmp.Or(byShape[key], httprouter.New())
		// The router is used only to look up, so its handle just reveals the route.
		byShape[key].Handle(route.Method, strings.Join(segments, "/"), func(w http.ResponseWriter, _ *http.Request, _ httprouter.Params) {
			w.(*match).route = &route
		})
	}
	var t table
	for _, shape := range slices.Sorted(maps.Keys(byShape)) {
		t.routers = append(t.routers, byShape[shape])
	}
	return t
}

// verbAsSegment hides the colon of /tasks/{id}:cancel from httprouter, to which it means a parameter.
func verbAsSegment(path string) string {
	if colon := strings.LastIndexByte(path, ':'); colon > strings.LastIndexByte(path, '/') {
		return path[:colon] + "/\x00" + path[colon+1:]
	}
	return path
}

type match struct {
	http.ResponseWriter
	route  *Route
	params httprouter.Params
}

func (t table) find(method, path string) *match {
	if withVerb := verbAsSegment(path); withVerb != path {
		// Only a route with that verb counts: otherwise the colon is part of a parameter.
		if found := t.lookUp(method, withVerb); found != nil && strings.Contains(found.route.Path, ":") {
			return found
		}
	}
	return t.lookUp(method, path)
}

func (t table) lookUp(method, path string) *match {
	for _, router := range t.routers {
		if reveal, params, _ := router.Lookup(method, path); reveal != nil {
			found := &match{params: params}
			reveal(found, nil, nil)
			return found
		}
	}
	return nil
}

// methods lists those that the path answers to.
func (t table) methods(path string) []string {
	all := []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}
	return slices.DeleteFunc(all, func(method string) bool { return t.find(method, path) == nil })
}
