package server_test

import (
	"crypto/tls"
	"net/http"
	"testing"
	"time"

	"patchbay/app/dispatch"
	"patchbay/app/pki"
	"patchbay/proto/patchbaytest"
	"patchbay/proto/worker"
)

func TestUnderMutualTLSAWorkerEnrolsAndNeedsBothItsKeyAndItsToken(t *testing.T) {
	withMutualTLS := patchbaytest.WithEnv(env{"RUNTIME_MTLS_ENABLED": "true", "RUNTIME_MTLS_PORT": "0"})
	s := start(t)
	s.post("/runtime-credentials", nil).is(404)
	agent := s.workerAgent(nil)
	tokenOnly := s.hire(agent, 1).attach(dispatch.WebSocket)

	s = s.restart(withMutualTLS)
	equal(t, code(tokenOnly.follow(s).dial(dispatch.LongPoll)), "NOT_FOUND")
	enrol := func(h *hand, keyPEM []byte) (worker.Credential, string) {
		key, err := pki.ParseKey(keyPEM)
		equal(t, err, nil)
		issued, err := h.follow(s).client.Enrol(t.Context(), dispatch.NewEnrolment(h.client.NodeID, "pi", "1", 1), key)
		return issued, code(err)
	}
	secure := func(h *hand, issued worker.Credential, keyPEM []byte) *hand {
		config := &tls.Config{}
		config.RootCAs, _ = pki.Pool([]byte(issued.TrustBundle))
		if pair, err := tls.X509KeyPair([]byte(issued.Chain), keyPEM); err == nil {
			config.Certificates = []tls.Certificate{pair}
		}
		transport := &http.Transport{TLSClientConfig: config}
		t.Cleanup(transport.CloseIdleConnections)
		h.client.URL, h.client.Transport = s.get("//.well-known/openlinker.json").is(200, "runtime.mtls_required", "true").at("base_urls.runtime"), transport
		return h
	}
	_, key, _ := pki.NewKey()
	_, otherKey, _ := pki.NewKey()
	w, other := s.hire(agent, 1), s.hire(agent, 1)
	issued, refusal := enrol(w, key)
	equal(t, refusal, "")
	equal(t, issued.NotAfter.Std().Sub(issued.NotBefore.Std()), 24*time.Hour+5*time.Minute)
	equal(t, s.get("//.well-known/openlinker-runtime-ca.pem").is(200).body, issued.TrustBundle)
	for _, c := range []struct {
		h    *hand
		key  []byte
		want string
	}{{w, key, ""}, {w, otherKey, "RUNTIME_CREDENTIAL_BOUND"}, {tokenOnly, otherKey, "RUNTIME_CREDENTIAL_BOUND"}, {other, key, "RUNTIME_NODE_ENROLLMENT_CONFLICT"}} {
		_, refusal := enrol(c.h, c.key)
		equal(t, refusal, c.want)
	}
	s.as(other.client.Token).post("/runtime-credentials", obj{"csr_pem": "junk"}).refused(400, "csr_pem")

	s = s.restart(withMutualTLS) // the authority is the same
	equal(t, code(secure(other, issued, key).dial(dispatch.LongPoll)), "UNAUTHORIZED")
	equal(t, secure(w, issued, nil).dial(dispatch.LongPoll) != nil, true) // with no certificate
	for _, transport := range transports {
		secure(w, issued, key).attach(transport)
		s.startRun(agent, obj{})
		equal(t, w.finish(w.take(), 0, `{}`), "success")
		w.Close()
	}
	outside := s.caller
	outside.base, outside.transport = w.client.URL, w.client.Transport.(*http.Transport)
	outside.get("/me").is(404)

	s.post("/admin/runtime/nodes/"+w.client.NodeID.String()+"/revoke", obj{"reason": "lost"}).is(200)
	equal(t, code(w.dial(dispatch.WebSocket)), "UNAUTHORIZED")
	_, refusal = enrol(w, key)
	equal(t, refusal, "RUNTIME_NODE_REVOKED")
}
