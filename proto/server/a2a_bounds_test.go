package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// echoed has the echo agent give this output, as the next turn of a task unless that is "".
func (c caller) echoed(task string, output obj) reply {
	c.t.Helper()
	return c.a2a("echo", "SendMessage", message("", obj{"taskId": task, "parts": []obj{{"data": output}}})).is(200, "error", "")
}

func wide(members int) obj {
	object := obj{}
	for i := range members {
		object[fmt.Sprint("k", i)] = i
	}
	return object
}

func TestLongListsStayAsDataInATask(t *testing.T) {
	s := start(t)
	zeros := make([]int, 1001)
	run := s.run("echo", obj{"data_parts": zeros, "files": slices.Repeat([]obj{{"uri": "https://files.test/a"}}, 1001)}).at("run_id")
	s.a2a("echo", "GetTask", obj{"id": run}).is(200, "result.history.0.parts.#", "1", "result.history.0.parts.0.data.[data_parts.#,files.#]", "[1001,1001]")

	s.echoed("", obj{"a2a": obj{"artifacts": []obj{{"parts": zeros}, {"parts": slices.Repeat([]string{"a"}, 1001), "metadata": wide(10_001)}}}}).
		is(200, "result.task.artifacts.#.parts.#", "[999,999]", "result.task.artifacts.0.parts.998.data", "[0,0,0]",
			"result.task.artifacts.1.parts.998.text", "aaa", "result.task.artifacts.1.metadata.metadata.k7", "7")
	s.echoed("", obj{"a2a": obj{"artifacts": slices.Repeat([]obj{{"parts": zeros[:1000]}}, 60)}}).
		is(200, "result.task.artifacts.0.parts.#", "1000", "result.task.artifacts.59.parts.#.data.#", "[1000]")
}

func TestWideObjectsInAMessage(t *testing.T) {
	s := start(t)
	for _, fields := range []obj{{"metadata": wide(10_001)}, {"parts": slices.Repeat([]obj{{"text": "x", "metadata": wide(5001)}}, 2)}} {
		contains(t, s.a2a("echo", "SendMessage", message("x", fields)).is(200, "error.code", "-32602").at("error.message"), "at most 10000 members")
	}
	s.a2a("echo", "SendMessage", message("x", obj{"metadata": nil})).is(200, "error", "")
	for _, data := range []string{"{ }", `{ "a\"" :` + "\n" + `{"b": 1} , "c": 9007199254740993 }`, asJSON(wide(20_000))} {
		s.post("/a2a/agents/echo", `{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":{"messageId":"m","role":"user","parts":[{"data":`+data+`}]}}}`).
			is(200, "result.history.0.parts.0.data", gjson.Get(data, "@ugly").Raw)
	}
}

func TestALongTaskShowsItsNewestTurns(t *testing.T) {
	s := start(t)
	task := ""
	for i := range 8 {
		artifact := obj{"name": fmt.Sprint(i), "parts": []string{strings.Repeat("x", 3<<20)}}
		params := message("", obj{"taskId": task, "parts": []obj{{"data": obj{"a2a": obj{"state": "input_required", "artifacts": artifact}}}}})
		params["configuration"] = obj{"historyLength": 0}
		task = s.a2a("echo", "SendMessage", params).at("result.task.id")
	}
	s.a2a("echo", "GetTask", obj{"id": task}).is(200, "result.artifacts.#.name", `["5","6","7"]`, `result.history.#(role=="ROLE_USER")#|#`, "3")
	s.a2a("echo", "GetTask", obj{"id": task, "historyLength": 0}).is(200, "result.artifacts.#.name", `["2","3","4","5","6","7"]`)
	s.tokenWith("runs:cancel").a2a("echo", "CancelTask", obj{"id": task}).is(200, "result.status.state", canceled, "result.artifacts", "")
}
