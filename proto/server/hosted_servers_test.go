package server_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
)

const (
	plainHelper = "[agents.helper]\ninstruction = 'Help.'\n"
	streamEnd   = "data: [DONE]\n\n"
)

func askHelper(c caller) reply { return c.run("helper", obj{"text": "hi"}) }

// helperWith starts a server whose helper may call these tools. Those under tools/ are of the endpoint that it returns.
func helperWith(t *testing.T, model *endpoint, allowed, more string) (*site, *endpoint) {
	tools, _ := mcpEndpoint(t, nil)
	return start(t, hosting(model, "[mcp_servers.tools]\nurl = '"+tools.url+"'\n"+plainHelper+"tools = ["+allowed+"]\n"+more)), tools
}

// answersInTurn is replying, for answers that are not all streams.
func answersInTurn(t *testing.T, answers ...http.HandlerFunc) *endpoint {
	var asked atomic.Int32
	return newEndpoint(t, func(w http.ResponseWriter, r *http.Request) { answers[min(int(asked.Add(1)), len(answers))-1](w, r) })
}

func asStream(body string) http.HandlerFunc { return answering(200, "text/event-stream", body) }

// stallingAfter sends the start of a stream, and reports when the caller hangs up.
func stallingAfter(body string, hungUp chan<- struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		asStream(body)(w, r)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		hungUp <- struct{}{}
	}
}

func latestRequest(model *endpoint) (last received) {
	for len(model.calls) > 0 {
		last = <-model.calls
	}
	return last
}

func toolResultsIn(request received) string {
	return joinedAt(request.Raw, `messages.#(role=="tool")#.content`, " ")
}

func joinedAt(document, path, between string) string {
	var texts []string
	for _, item := range gjson.Get(document, path).Array() {
		texts = append(texts, item.String())
	}
	return strings.Join(texts, between)
}

func streamedText(c caller, run reply) string {
	return joinedAt(c.get("/runs/"+run.at("run_id")+"/events?limit=500").is(200).body, `items.#(event_type=="run.message.delta")#.payload.text`, "")
}

func TestToolCallsAreReadHoweverAServerStreamsThem(t *testing.T) {
	pieces := func(pieces ...string) (stream string) {
		for _, piece := range pieces {
			stream += `data: {"choices":[{"delta":{"tool_calls":[` + strings.ReplaceAll(piece, "ECHO", `"name":"Echo_Back"`) + "]}}]}\n\n"
		}
		return stream + finishing("tool_calls")
	}
	const (
		first, second = `"function":{ECHO,"arguments":"{\"n\":1}"}}`, `"function":{ECHO,"arguments":"{\"n\":2}"}}`
		one, both     = `{"output":{"n":1}}`, `{"output":{"n":1}} {"output":{"n":2}}`
	)
	for name, c := range map[string]struct{ stream, results string }{
		"interleaved pieces": {pieces(`{"index":0,"id":"a","function":{ECHO,"arguments":""}}`, `{"index":1,"id":"b","function":{ECHO,"arguments":"{\"n\""}}`,
			`{"index":0,"function":{"arguments":"{\"n\":1}"}}`, `{"index":1,"id":null,"function":{"name":null,"arguments":":2}"}}`), both},
		"the name in every piece":  {pieces(`{"id":"a","function":{ECHO,"arguments":"{\"n\""}}`, `{"id":"a","function":{ECHO,"arguments":":1}"}}`), one},
		"no index":                 {pieces(`{"id":"a",`+first, `{"id":"b",`+second), both},
		"index always 0":           {pieces(`{"index":0,"id":"a",`+first, `{"index":0,"id":"b",`+second), both},
		"empty ids":                {pieces(`{"index":0,"id":"",`+first, `{"index":1,"id":"",`+second), both},
		"one id twice":             {pieces(`{"index":0,"id":"a",`+first, `{"index":1,"id":"a",`+second), both},
		"neither index nor id":     {pieces(`{`+first, `{`+second), both},
		"only the names differ":    {pieces(`{"function":{"name":"picture"}}`, `{`+first), `{"output":""} ` + one},
		"stop despite calls":       {strings.Replace(pieces(`{`+first), `"finish_reason":"tool_calls"`, `"finish_reason":"stop"`, 1), one},
		"arguments as an object":   {pieces(`{"id":"a","function":{ECHO,"arguments":{"n":1}}}`), one},
		"no arguments":             {pieces(`{"id":"a","function":{ECHO}}`), `{"output":{}}`},
		"broken arguments":         {calls("Echo_Back", `{"n":`), `{"error":"the arguments are not usable, as the JSON ends too soon; call again with valid JSON"}`},
		"arguments as a list":      {calls("Echo_Back", `[1]`), `{"error":"the arguments are not usable, as they are not an object; call again with valid JSON"}`},
		"JSON mistaken for a call": {calls("Ada Lovelace", `{}`), `{"error":"there is no tool \"Ada Lovelace\"; call only those that you were given"}`},
		"no name":                  {calls("", `{}`), `{"error":"there is no tool \"\"; call only those that you were given"}`},
	} {
		t.Run(name, func(t *testing.T) {
			model := replying(t, c.stream, says("done"))
			s, tools := helperWith(t, model, "'tools/Echo_Back', 'tools/picture'", "")
			askHelper(s.caller).is(201, "output.text", "done")
			request := latestRequest(model)
			equal(t, toolResultsIn(request), c.results)
			equal(t, len(tools.toolCalls()), strings.Count(c.results, `"output"`))

			// What goes back is what the strictest server takes.
			equal(t, request.Get("messages.2.content").Raw, `""`)
			equal(t, request.Get("messages.2.tool_calls.#.id").Raw, request.Get(`messages.#(role=="tool")#.tool_call_id`).Raw)
			seen := map[string]bool{}
			for _, call := range request.Get("messages.2.tool_calls").Array() {
				id, name, arguments := call.Get("id").Str, call.Get("function.name").Str, call.Get("function.arguments").Str
				equal(t, seen[id] || !strings.Contains(c.stream, `"id":"`+id+`"`) && (len(id) != 9 || strings.ContainsAny(id, "_-")) || id == "", false)
				equal(t, name == "" || strings.Contains(name, " "), false)
				equal(t, gjson.Valid(arguments) && arguments[0] == '{', true)
				seen[id] = true
			}
		})
	}
}

func TestTextIsReadHoweverAServerStreamsIt(t *testing.T) {
	const lookalike = `<tool_call>{"name":"Echo_Back","arguments":{}}</tool_call>`
	hello := delta(obj{"content": "hello"})
	for name, c := range map[string]struct{ stream, text, tokens string }{
		"usage in a later chunk":       {says("hello"), "hello", "[10,3]"},
		"usage in the finishing chunk": {hello + `data: {"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":7,"completion_tokens":2}}` + "\n\n" + streamEnd, "hello", "[7,2]"},
		"no usage, no finish reason":   {hello + streamEnd, "hello", "[]"},
		"no DONE":                      {strings.TrimSuffix(says("hello"), streamEnd), "hello", "[10,3]"},
		"keep-alive comments":          {strings.Repeat(": keep-alive\n\n", 400) + says("hello"), "hello", "[10,3]"},
		"CRLF":                         {strings.ReplaceAll(says("hel", "lo"), "\n", "\r\n"), "hello", "[10,3]"},
		"an empty list of calls":       {delta(obj{"content": "hello", "tool_calls": []obj{}}) + delta(obj{"content": nil}) + says(), "hello", "[10,3]"},
		"reasoning":                    {delta(obj{"reasoning": "hm"}) + delta(obj{"reasoning_content": "hm"}) + says("hello"), "hello", "[10,3]"},
		"a call as plain text":         {says(lookalike), lookalike, "[10,3]"},
		"pieces of white space":        {says(strings.Split(strings.Repeat("é \n\t", 300)+".", "")...), strings.Repeat("é \n\t", 300) + ".", "[10,3]"},
	} {
		t.Run(name, func(t *testing.T) {
			s, tools := helperWith(t, replying(t, c.stream), "'tools/Echo_Back'", "")
			run := askHelper(s.caller).is(201, "output.text", c.text)
			equal(t, streamedText(s.caller, run), c.text)
			s.get("/runs/"+run.at("run_id")).is(200, "[usage.input_tokens,usage.output_tokens]", c.tokens)
			equal(t, len(tools.toolCalls()), 0)
		})
	}
}

func TestAStreamThatGoesWrongFailsTheRunAndIsNotRepeated(t *testing.T) {
	half := delta(obj{"content": "half"})
	for name, c := range map[string]struct{ stream, code, cause string }{
		"an error field":   {half + `error: {"message":"context is full"}` + "\n\n" + streamEnd, "llm_call_failed", "context is full"},
		"an error as data": {half + `data: {"error":{"message":"context is full"}}` + "\n\n" + streamEnd, "llm_call_failed", "context is full"},
		"an error object":  {half + `data: {"object":"error","message":"context is full"}` + "\n\n" + streamEnd, "llm_call_failed", "context is full"},
		"cut short":        {half, "llm_call_failed", "ended before the answer did"},
		"not JSON":         {half + "data: <html>\n\n", "llm_call_failed", "not a chat completion"},
		"empty with stop":  {says(" "), "runtime_empty_response", "empty"},
		"only reasoning":   {delta(obj{"reasoning": "hm"}) + finishing("length"), "runtime_empty_response", "ran out of tokens"},
	} {
		t.Run(name, func(t *testing.T) {
			model := replying(t, c.stream)
			contains(t, askHelper(start(t, hosting(model, plainHelper)).caller).is(201, "status", "failed", "error_code", c.code).at("error_message"), c.cause)
			equal(t, len(model.calls), 1)
		})
	}
}

func TestACallThatGaveNothingIsRepeated(t *testing.T) {
	hangUp := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	for name, c := range map[string]struct {
		answers []http.HandlerFunc
		status  string
		calls   int
	}{
		"loading":        {[]http.HandlerFunc{answering(503, "", "loading"), asStream(says("ok"))}, "success", 2},
		"hung up":        {[]http.HandlerFunc{hangUp, asStream(says("ok"))}, "success", 2},
		"always limited": {[]http.HandlerFunc{answering(429, "", "")}, "failed", 3},
		"a bad request":  {[]http.HandlerFunc{answering(400, "", "")}, "failed", 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			model := answersInTurn(t, c.answers...)
			askHelper(start(t, hosting(model, plainHelper)).caller).is(201, "status", c.status)
			equal(t, len(model.calls), c.calls)
		})
	}
}

func TestASilentModelIsGivenUpOn(t *testing.T) {
	t.Parallel()
	hungUp := make(chan struct{}, 1)
	s := start(t, hosting(newEndpoint(t, stallingAfter("", hungUp)), "timeout_seconds = 1\n"+plainHelper))
	contains(t, askHelper(s.caller).is(201, "error_code", "llm_call_failed").at("error_message"), "silent")
	await(t, hungUp, "the call is dropped")
}

func TestWhatAModelIsSent(t *testing.T) {
	model := replying(t, says("ok"))
	s := start(t, hosting(model, "temperature = 1\nmax_output_tokens = 9\n"+plainHelper+"temperature = 0\n"+
		"[models.cloud]\nurl = '"+model.url+"'\nmodel = 'big'\napi_key = 'sesame'\nprovider = 'openai'\nmax_output_tokens = 9\n"+
		"[agents.other]\nmodel = 'cloud'\ninstruction = 'Help.'"))
	s.run("helper", obj{"text": "hi", "n": 1}).is(201)
	request := <-model.calls
	equal(t, request.Raw, `{"model":"tiny","messages":[{"role":"system","content":"Help."},{"role":"user","content":"hi\n\n{\"n\":1}"}],`+
		`"temperature":0,"max_tokens":9,"stream":true,"stream_options":{"include_usage":true}}`)
	equal(t, len(request.header["Authorization"]), 0)

	s.run("other", obj{"text": "hi"}).is(201)
	request = <-model.calls
	equal(t, request.Get("{model,temperature,max_tokens,max_completion_tokens}").Raw, `{"model":"big","max_completion_tokens":9}`)
	equal(t, request.header.Get("Authorization"), "Bearer sesame")
}

func TestStreamingCanBeTurnedOff(t *testing.T) {
	const call = `{"function":{"name":"echo","arguments":"{\"text\":\"x\"}"}}`
	model := answersInTurn(t, answeringJSON(`{"choices":[{"message":{"content":null,"tool_calls":[`+call+`,`+call+`]}}]}`),
		answeringJSON(`{"choices":[{"message":{"content":"ok"},"finish_reason":"length"}]}`))
	s := start(t, hosting(model, "stream = false\n"+plainHelper+"tools = ['echo']\n[agents.echo.mock]"))
	askHelper(s.caller).is(201, "output", `{"text":"ok","truncated":true}`)
	request := latestRequest(model)
	equal(t, request.Get("[stream,stream_options]").Raw+toolResultsIn(request), `[false]{"output":"x"} {"output":"x"}`)
}

func TestAModelsKeyAndAddressNeverReachTheCaller(t *testing.T) {
	const key = "sk-verySecret123"
	quoting := func(status int, before string) *endpoint {
		return newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
			answering(status, "text/event-stream", before)(w, r)
			_, _ = io.WriteString(w, r.Header.Get("Authorization")+" at "+r.Host+"\n\n")
		})
	}
	closed := httptest.NewServer(nil)
	closed.Close()
	for name, model := range map[string]*endpoint{
		"401": quoting(401, ""), "404": quoting(404, ""), "in a stream": quoting(200, "error: "), "down": {url: closed.URL},
		"cut by a quotation": quoting(200, "data: "+strings.Repeat(".", 80)),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, hosting(model, "api_key = '"+key+"'\n"+plainHelper))
			run := askHelper(s.caller).is(201, "error_code", "llm_call_failed")
			seen := run.body + s.get("/runs/"+run.at("run_id")+"/events").body
			lacks(t, seen, key[:8])
			lacks(t, seen, "127.0.0.1")
		})
	}
}
