package notify

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/outbox"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/rest"
	"patchbay/store"
)

func callbackBody(parcel *outbox.Parcel, event store.Event) []byte {
	return payload.Encode(struct {
		rest.Event
		SubscriptionID store.ID `json:"subscription_id"`
	}{rest.EventView(parcel.Run, event), parcel.To.ID})
}

func webhookBody(parcel *outbox.Parcel, agent *store.Agent) []byte {
	r := parcel.Run
	return payload.Encode(struct {
		Event        string         `json:"event"`
		RunID        store.ID       `json:"run_id"`
		AgentID      store.ID       `json:"agent_id"`
		AgentSlug    string         `json:"agent_slug"`
		AgentName    string         `json:"agent_name"`
		Status       string         `json:"status"`
		TaskState    string         `json:"task_state,omitzero"`
		Input        jsontext.Value `json:"input"`
		Output       jsontext.Value `json:"output,omitzero"`
		ErrorCode    string         `json:"error_code,omitzero"`
		ErrorMessage string         `json:"error_message,omitzero"`
		DurationMS   int64          `json:"duration_ms"`
		StartedAt    store.Time     `json:"started_at"`
		FinishedAt   store.Time     `json:"finished_at"`
		CostCents    int            `json:"cost_cents"` // nothing is charged
	}{
		parcel.Event, r.ID, r.AgentID, agent.Slug, agent.Name, r.Status, run.DeclaredState(r.Output), r.Input, r.Output,
		r.ErrorCode, r.ErrorMessage, r.DurationMS, r.CreatedAt, r.FinishedAt, 0,
	})
}

// maxExcerptBytes keeps a message under the 4096 bytes at which ntfy makes it an attachment.
const maxExcerptBytes = 1500

// summary tells a person how a run ended.
func summary(r *store.Run, agent *store.Agent) string {
	said, isPlain := run.PlainText(r.Output)
	if r.Status != store.Success {
		said = r.ErrorCode + ": " + r.ErrorMessage
	} else if !isPlain {
		said = string(run.Answer(r.Output))
	}
	if len(said) > maxExcerptBytes {
		said = said[:maxExcerptBytes] + "…"
	}
	took := time.Duration(r.DurationMS) * time.Millisecond
	return fmt.Sprintf("%s: %s after %s\n%s\nRun %s", agent.Name, r.Status, took, strings.ToValidUTF8(said, ""), r.ID)
}

// slackEscaper disarms Slack's links and mentions. The zero-width space does that for services that copy its webhooks.
var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b", "](", "]\u200b(")

func slackBody(r *store.Run, agent *store.Agent) []byte {
	return payload.Encode(struct {
		Text        string `json:"text"`
		Parse       string `json:"parse"`
		Markdown    bool   `json:"mrkdwn"`
		LinkNames   bool   `json:"link_names"`
		UnfurlLinks bool   `json:"unfurl_links"`
		UnfurlMedia bool   `json:"unfurl_media"`
	}{Text: slackEscaper.Replace(summary(r, agent)), Parse: "none"})
}

// ntfyBody puts no free text in a header: ntfy decodes those, and acts on some.
func ntfyBody(r *store.Run, agent *store.Agent, header http.Header) []byte {
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("Title", agent.Slug+": "+r.Status)
	if run.TerminalEvent(r) == run.EventFailed {
		header.Set("Priority", "high")
		header.Set("Tags", "warning")
	}
	return []byte(summary(r, agent))
}
