package dispatch

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"strings"

	"patchbay/app/access"
	"patchbay/app/account"
	"patchbay/app/fault"
	"patchbay/app/keys"
	"patchbay/app/payload"
	"patchbay/store"
)

const proofDomain = "openlinker/runtime-v2/invocation-proof"

// authorityOf signs an attempt's ids, in the shape that workers insist on. Nothing is stored.
func (d *Dispatcher) authorityOf(a Identity) Authority {
	sign := func(prefix string) string {
		claims := prefix + "." + a.RunID.String() + "_" + a.AgentID.String() + "." + a.AttemptID.String()
		return claims + "." + base64.RawURLEncoding.EncodeToString(d.Keys.Sign("invocations", []byte(claims)))
	}
	return Authority{Envelope: sign("ol_ctx_v2"), Token: sign("ol_inv_v2")}
}

// Proof binds an authority to one request: its path, idempotency key and body.
func (a Authority) Proof(path, idempotencyKey string, body []byte) string {
	key, digest := sha256.Sum256([]byte(proofDomain+"\x00"+a.Token)), sha256.Sum256(body)
	claims := payload.Encode(map[string]string{
		"body_sha256": hex.EncodeToString(digest[:]), "context": a.Envelope, "idempotency_key": idempotencyKey,
		"method": "POST", "path": path, "version": proofDomain,
	})
	return base64.RawURLEncoding.EncodeToString(keys.MAC(key[:], claims))
}

// Delegator returns the run on whose behalf an authority may delegate: one whose attempt is executing under a live lease.
func (d *Dispatcher) Delegator(ctx context.Context, claimed Authority, source string) (store.ID, error) {
	var a Identity
	if parts := strings.Split(strings.Replace(strings.TrimPrefix(claimed.Token, "ol_inv_v2."), "_", ".", 1), "."); len(parts) == 4 {
		a.RunID, _ = store.ParseID(parts[0])
		a.AgentID, _ = store.ParseID(parts[1])
		a.AttemptID, _ = store.ParseID(parts[2])
	}
	if issued := d.authorityOf(a); !account.SameSecret(claimed.Token+" "+claimed.Envelope, issued.Token+" "+issued.Envelope) {
		return store.ID{}, d.Accounts.RefuseUnknown(source)
	}
	j, err := d.lock(ctx, a.AgentID, a.RunID)
	if err != nil {
		return store.ID{}, err
	}
	defer j.mu.Unlock()
	attempt := j.attempt(a.AttemptID)
	if attempt == nil {
		return store.ID{}, staleLease()
	}
	d.mu.Lock()
	_, err = d.executing(j, j.identityOf(attempt))
	d.mu.Unlock()
	if err != nil {
		return store.ID{}, err
	}
	if err := d.Accounts.CheckAgentToken(ctx, attempt.TokenID, access.AgentCall); fault.Unauthorized.Is(err) {
		return store.ID{}, fault.Forbidden.New("the worker may not call other agents: %v", err).WithCode("PERMISSION_DENIED", nil)
	} else if err != nil {
		return store.ID{}, err
	}
	return j.id, nil
}
