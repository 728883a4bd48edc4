package a2a

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/proto/route"
)

// otherMethodNames are OpenLinker's.
var otherMethodNames = map[string]string{
	"agent/getExtendedCard": "agent/getAuthenticatedExtendedCard", "message:send": "SendMessage", "message:stream": "SendStreamingMessage",
	"SetTaskPushNotificationConfig": "CreateTaskPushNotificationConfig", "ListTaskPushNotificationConfig": "ListTaskPushNotificationConfigs",
}

var sendMethods = []string{"SendMessage", "SendStreamingMessage", "message/send", "message/stream"}

type rpcRequest struct {
	Version jsontext.Value `json:"jsonrpc,omitzero"`
	ID      jsontext.Value `json:"id,omitzero"`
	Method  jsontext.Value `json:"method,omitzero"`
	Params  jsontext.Value `json:"params,omitzero"`
}

// serveRPC puts a JSON-RPC request in the form that the library expects, and has the handler for its version answer.
func (x *exchange) serveRPC(c *route.Call, body []byte, libraries map[dialect]http.Handler) error {
	var request rpcRequest
	malformed := unreadable(payload.Decode(body, &request))
	method, isText := payload.String(request.Method)
	if malformed != nil && !payload.IsObject(body) && jsontext.Value(body).IsValid() || malformed == nil && (!isText || request.Version.Kind() != '"') {
		malformed = a2a.NewError(a2a.ErrInvalidRequest, `the body must be one JSON-RPC request: an object with "jsonrpc": "2.0", id, method and params`)
	}
	if method = cmp.Or(otherMethodNames[method], method); strings.Contains(method, "/") {
		x.dialect = version03
	}
	x.params = request.Params
	if payload.Absent(x.params) {
		x.params = jsontext.Value("{}")
	}
	if x.refusal = cmp.Or(checkContentType(c, body), malformed, checkVersion(askedVersion(c))); x.refusal == nil {
		request.Params, x.refusal = x.libraryParams(method)
	}
	if x.refusal != nil { // any method will do to carry it
		method, request.Version, request.Params = map[dialect]string{version1: "GetTask", version03: "tasks/get"}[x.dialect], payload.Encode("2.0"), jsontext.Value("{}")
	}
	request.Method, x.relay.Mend = payload.Encode(method), mendFor(method)
	x.keepID(&request)
	return x.relayTo(c, libraries[x.dialect], payload.Encode(&request), nil)
}

func (x *exchange) libraryParams(method string) (jsontext.Value, error) {
	if !payload.IsObject(x.params) {
		return nil, fault.Invalid.New("params must be an object")
	}
	if slices.Contains(sendMethods, method) {
		return jsontext.Value("{}"), nil // readParams reads them
	}
	params := payload.Open(x.params)
	for i := range params {
		params[i].Name = camelCase(params[i].Name) // the library would drop it in silence
	}
	// OpenLinker's Python SDK names a config as in version 0.3, whichever it speaks.
	if config := params.Get("pushNotificationConfigId"); config != nil && x.dialect == version1 {
		task := cmp.Or(params.FirstText("taskId"), params.FirstText("id"))
		params = params.With("taskId", task).With("id", config)
	}
	return payload.Encode(params), checkState(params.FirstText("status"))
}

func camelCase(name string) string {
	words := strings.Split(name, "_")
	for i := 1; i < len(words); i++ {
		if words[i] != "" {
			words[i] = strings.ToUpper(words[i][:1]) + words[i][1:]
		}
	}
	return strings.Join(words, "")
}

// mendFor returns the correction of the library's answer to a method, if it needs one.
func mendFor(method string) func([]byte) []byte {
	switch method {
	case "DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete":
		return func(answer []byte) []byte {
			if fields := payload.Open(answer); fields.Get("error") == nil {
				return payload.Encode(fields.With("result", nil))
			}
			return answer
		}
	case "tasks/pushNotificationConfig/list":
		return replacing(`"result":null`, `"result":[]`)
	case "message/stream", "tasks/resubscribe":
		return markFinal
	}
	return nil
}

// finalMark, as a status update's metadata, asks for "final": true. The library gives that only to some states.
const finalMark = "patchbay.final"

func markFinal(event []byte) []byte {
	before, after, isMarked := bytes.Cut(event, []byte(`,"metadata":{"`+finalMark+`":true}`))
	if !isMarked {
		return event
	}
	return replacing(`"final":false`, `"final":true`)(slices.Concat(before, after))
}

// keepID takes a numeric id round the library, unless that is too short for it to round.
func (x *exchange) keepID(request *rpcRequest) {
	const exactDigits = 15
	if request.ID.Kind() != '0' || len(request.ID) <= exactDigits && !bytes.ContainsAny(request.ID, "eE") {
		return
	}
	mend, restore := x.relay.Mend, replacing(`"id":"patchbay.id"`, `"id":`+string(request.ID))
	request.ID, x.relay.Mend = payload.Encode("patchbay.id"), restore
	if mend != nil {
		x.relay.Mend = func(piece []byte) []byte { return mend(restore(piece)) }
	}
}
