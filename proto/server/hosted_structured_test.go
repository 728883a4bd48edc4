package server_test

import (
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

const (
	verdictSchema = `{"type":"object","required":["say","id"],"properties":{"say":{"type":"string"},"id":{"type":"integer"}}}`
	verdict       = `{"say": " yes ", "id": 9007199254740993}`
	verdictData   = `{"id":9007199254740993,"say":" yes "}`
	verdictOutput = `{"text":"yes","data":` + verdictData + `}`
)

func givesVerdict(more obj) obj {
	fields := obj{"output": obj{"schema": obj{"path": "verdict.json"}, "textPointer": "/say"}}
	maps.Copy(fields, more)
	return fields
}

func judgeConfig(t *testing.T) string {
	return teamConfig(t, teamAgent("root", "chat", givesVerdict(nil)))
}

// formatsAsked drains a model's requests, and returns the response format of each.
func formatsAsked(model *endpoint) (formats string) {
	for len(model.calls) > 0 {
		formats += "[" + (<-model.calls).Get("response_format.type").Str + "]"
	}
	return formats
}

func TestTheFormatStepsDownUntilTheServerTakesIt(t *testing.T) {
	for _, c := range []struct{ setting, refused, first, later string }{
		{"json_schema", "", "[json_schema]", "[json_schema]"},
		{"json_schema", "json_schema", "[json_schema][json_object]", "[json_object]"},
		{"json_schema", "json_schema json_object", "[json_schema][json_object][]", "[]"},
		{"json_object", "json_object", "[json_object][]", "[]"},
		{"prompt", "", "[]", "[]"},
	} {
		model := newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if format := gjson.GetBytes(body, "response_format.type").Str; format != "" && strings.Contains(c.refused, format) {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
			asStream(says(verdict))(w, r)
		})
		s := start(t, hosting(model, "structured_output = '"+c.setting+"'\n"+judgeConfig(t)))
		for _, want := range []string{c.first, c.later} {
			askHelper(s.caller).is(201, "output", verdictOutput)
			equal(t, formatsAsked(model), want)
		}
	}
}

func TestStructuredOutputIsCheckedRepairedOnceAndNeverStreamed(t *testing.T) {
	for name, c := range map[string]struct {
		streams     []string
		code, cause string
		calls       int
	}{
		"in prose":         {[]string{says("Use {braces}:\n```json\n", verdict, "\n```")}, "", "", 1},
		"in the reasoning": {[]string{delta(obj{"reasoning": verdict[:9], "reasoning_content": verdict[:9]}) + delta(obj{"reasoning": verdict[9:]}) + says()}, "", "", 1},
		"repaired":         {[]string{says(`{"say":"yes","id":"x"}`), says(verdict)}, "", "id", 2},
		"never fits":       {[]string{says(`{"say":"yes"}`)}, "structured_output_invalid", "id", 2},
		"no object":        {[]string{says("yes")}, "structured_output_invalid", "no JSON object", 2},
		"cut off":          {[]string{delta(obj{"content": `{"draft":` + verdict + `,"say":"n`}) + finishing("length")}, "structured_output_invalid", "cut off", 2},
		"empty":            {[]string{says()}, "structured_output_empty", "empty", 2},
		"blank text":       {[]string{says(`{"say":" ","id":1}`)}, "structured_output_empty", "/say", 2},
	} {
		t.Run(name, func(t *testing.T) {
			model := replying(t, c.streams...)
			s := start(t, hosting(model, judgeConfig(t)))
			run := askHelper(s.caller).is(201, "error_code", c.code)
			if c.code == "" {
				run.is(201, "output", verdictOutput)
			}
			equal(t, len(model.calls), c.calls)
			request := latestRequest(model)
			contains(t, lastMessage(request.Result).Get("content").Str, c.cause)
			equal(t, request.Get("response_format.json_schema.schema").Raw, verdictSchema)
			contains(t, request.Get("messages.0.content").Str, verdictSchema)
			equal(t, streamedText(s.caller, run), "")
		})
	}
}

func TestToolRoundsHaveNoFormatAndTheFinalCallHasNoTools(t *testing.T) {
	tools, _ := mcpEndpoint(t, nil)
	model := replying(t, delta(obj{"content": "Let me see."})+calls("Echo_Back", "{}"), says("It is yes."), says(verdict))
	s := start(t, toolsAt(tools.url), hosting(model, teamConfig(t, teamAgent("root", "chat", givesVerdict(mayCall("Echo_Back"))))))
	chat := obj{"protocol_context_id": "chat"}
	equal(t, streamedText(s.caller, say(s.caller, "helper", "hi", chat).is(201, "output", verdictOutput)), "")
	for _, want := range []string{`[1]`, `[1]`, `["json_schema"]`} {
		equal(t, (<-model.calls).Get("[tools.#,response_format.type]").Raw, want)
	}

	// An answer that already fits needs no further call.
	say(s.caller, "helper", "again", chat).is(201, "output", verdictOutput)
	equal(t, len(model.calls), 1)
	equal(t, (<-model.calls).Get("messages.2.content").Str, verdictData)
}

func TestAChildsOutputNeverReplacesAStructuredRoots(t *testing.T) {
	for _, fields := range []obj{nil, givesVerdict(nil)} {
		model := teamModel(t, map[string][]string{"root": {transferTo("child"), says(verdict)}, "child": {says(`{"say":"no","id":1}`)}})
		s := start(t, hosting(model, teamConfig(t, teamAgent("root", "chat", givesVerdict(nil), "child"), teamAgent("child", "chat", fields))))
		askHelper(s.caller).is(201, "output", verdictOutput)
	}
}

func TestStructuredChildrenOfAPlainRoot(t *testing.T) {
	model := teamModel(t, map[string][]string{
		"root": {calls("task", `{"request":"a"}`, "turn", `{"request":"b"}`), transferTo("chat")},
		"task": {calls("finish_task", `{"say":1}`), calls("finish_task", verdictData)},
		"turn": {says(verdict)}, "chat": {says(verdict)},
	})
	s := start(t, hosting(model, teamConfig(t, teamAgent("root", "chat", nil, "task", "turn", "chat"),
		teamAgent("task", "task", givesVerdict(nil)), teamAgent("turn", "single_turn", givesVerdict(nil)), teamAgent("chat", "chat", givesVerdict(nil)))))
	run := askHelper(s.caller).is(201, "output", `{"text":"yes"}`)
	lacks(t, s.eventTypes(run.at("run_id")), "delta")
	requests, _ := requestsBySpeaker(model)
	equal(t, requests["task"][0].Get("tools.0.function.parameters").Raw, verdictSchema)
	contains(t, toolResultsIn(requests["task"][1]), `{"error":"the arguments`)
	equal(t, toolResultsIn(requests["root"][1]), verdictData+` {"result":`+verdictData+`}`)
}
