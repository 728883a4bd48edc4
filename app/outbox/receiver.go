package outbox

import (
	"cmp"

	"github.com/go-json-experiment/json"

	"patchbay/app/payload"
	"patchbay/store"
)

// Receiver is somewhere to tell how runs go.
type Receiver struct {
	// Name is unique within an A2A task. Without one, it follows from the URL.
	Name, URL string
	Secrets
}

// Secrets are how a receiver knows the sender. They are stored sealed.
type Secrets struct {
	Token       string `json:"token,omitzero"`
	Scheme      string `json:"scheme,omitzero"`
	Credentials string `json:"credentials,omitzero"`
	// Signing signs each body.
	Signing string `json:"signing,omitzero"`
	// WholeURL is set if knowing the URL is all that it takes to post there.
	WholeURL string `json:"url,omitzero"`
}

// Lacks reports whether a receiver of this kind cannot be sent anything without a secret that it has lost.
func (s Secrets) Lacks(kind string) bool {
	return kind != store.ReceiverA2A && s.Signing == "" && s.WholeURL == ""
}

func sealedFor(s *store.Subscription) store.ID { return cmp.Or(s.TaskID, s.ID) }

// Seal gives a subscription its secrets.
func (o *Outbox) Seal(s *store.Subscription, secrets Secrets) {
	s.SealedSecrets = o.Keys.Seal(sealedFor(s), payload.Encode(secrets))
}

// Open returns a subscription's receiver, which has no secrets if the server's key was lost.
func (o *Outbox) Open(s *store.Subscription) (Receiver, error) {
	r := Receiver{Name: s.Name, URL: s.URL}
	if s.SealedSecrets == nil {
		return r, nil
	}
	opened, err := o.Keys.Open(sealedFor(s), s.SealedSecrets)
	if err == nil {
		err = json.Unmarshal(opened, &r.Secrets)
	}
	r.URL = cmp.Or(r.WholeURL, r.URL)
	return r, err
}
