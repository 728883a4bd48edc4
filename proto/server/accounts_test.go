package server_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/jonboulle/clockwork"

	"patchbay/proto/patchbaytest"
)

func setUpSecret(t *testing.T, s *site) string {
	link, err := url.Parse(s.SetUpLink)
	equal(t, err, nil)
	return link.Query().Get("token")
}

func TestANewServerHasNoPasswordAndNoSignUp(t *testing.T) {
	s := start(t)
	s.signIn("admin@openlinker.ai", "openlinker-admin").is(401)
	s.signIn(s.get("/me").is(200).at("email"), password).is(401)
	s.as("").post("/auth/register", obj{"email": "a@example.com", "password": password, "display_name": "Ada"}).refused(403, "accounts.open_sign_up")
	contains(t, s.failToRestart(patchbaytest.WithEnv(env{
		"OPENLINKER_BOOTSTRAP_ADMIN_EMAIL": "admin@openlinker.ai", "OPENLINKER_BOOTSTRAP_ADMIN_PASSWORD": "openlinker-admin",
	})), "published default")
}

func TestTheSetUpLinkGivesTheOperatorASignInOnce(t *testing.T) {
	s := start(t)
	secret, browser := setUpSecret(t, s), s.as("").with("Origin", s.URL).with("Content-Type", "application/x-www-form-urlencoded")
	submit := func(token, name, password string) reply {
		return browser.post("//setup", url.Values{"token": {token}, "email": {" Ada@Example.com"}, "display_name": {name}, "password": {password}}.Encode())
	}
	contains(t, browser.get("//setup?token="+secret).is(200).body, `name="password"`)
	lacks(t, browser.get("//setup?token=wrong").is(401).body, "<form")
	submit("wrong", "", password).is(401)
	again := submit(secret, `"><script>`, "short").is(422).body
	contains(t, again, "at least 12 characters")
	lacks(t, again, "<script>")
	contains(t, submit(secret, "", password).is(200).body, "ada@example.com")
	submit(secret, "", password+"2").is(409)

	ada := s.as(s.signIn("ada@example.com", password).is(200).at("jwt"))
	ada.get("/me").is(200, "is_admin", "true", "display_name", "Ada")
	ada.run("echo", obj{}).is(201, "status", "success")
	equal(t, s.restart().SetUpLink, "")
}

func TestASetUpLinkEndsWithItsHourOrItsServer(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	body := obj{"token": setUpSecret(t, s), "email": "a@example.com", "password": password}
	clock.Advance(61 * time.Minute)
	s.post("/auth/setup", body).refused(401, "expired")
	s = s.restart(withFakeClock)
	s.post("/auth/setup", body).refused(401, "not the current set-up link")
	body["token"] = setUpSecret(t, s)
	s.as(s.post("/auth/setup", body).is(201).at("jwt")).get("/admin/users").is(200, "total", "1")
}

func TestBootstrapVariablesApplyOnlyOnce(t *testing.T) {
	bootstrap := func(password string) patchbaytest.Option {
		return patchbaytest.WithEnv(env{"OPENLINKER_BOOTSTRAP_ADMIN_EMAIL": "root@example.com", "OPENLINKER_BOOTSTRAP_ADMIN_PASSWORD": password})
	}
	s := start(t, bootstrap(password))
	equal(t, s.SetUpLink, "")
	s = s.restart(bootstrap("another-password"))
	s.signIn("root@example.com", "another-password").is(401)
	s.as(s.signIn("root@example.com", password).is(200).at("jwt")).get("/me").is(200, "is_admin", "true")
}

func TestOpenSignUpMakesPlainUsers(t *testing.T) {
	s := start(t, patchbaytest.WithConfig("[accounts]\nopen_sign_up = true\nself_service_creators = false"))
	signUp := func(email, password, name string) reply {
		return s.as("").post("/auth/register", obj{"email": email, "password": password, "display_name": name, "is_admin": true})
	}
	signUp("a@example.com", password, "   ").refused(422, "display_name")
	signUp("Ada <a@example.com>", password, "Ada").refused(422, "email")
	signUp("a@example.com", strings.Repeat("é", 40), "Ada").refused(422, "72 bytes")
	ada := s.as(signUp("A@Example.com", password, " Ada ").is(201, "email", "a@example.com", "display_name", "Ada").at("jwt"))
	signUp("a@example.com", password, "Ada").is(409)

	ada.get("/me").is(200, "is_admin", "false", "is_creator", "false")
	ada.get("/admin/users").is(403, "error.code", "FORBIDDEN")
	ada.post("/me/become-creator", nil).refused(403, "self_service_creators")
	ada.post("/creator/agents", obj{"slug": "a", "connection_mode": "mock"}).refused(403, "only creators")
}

func TestAUserManagesTheirOwnAccount(t *testing.T) {
	s := start(t)
	s.post("/admin/users", obj{"email": "a@example.com", "password": password, "display_name": "Ada"}).is(201)
	ada := s.as(s.signIn("a@example.com", password).is(200).at("jwt"))
	token := ada.tokenWith("runs:read")
	ada.do("PATCH", "/me", obj{"display_name": " Ada L ", "is_admin": true}).is(200, "display_name", "Ada L", "is_admin", "false")
	ada.post("/me/become-creator", nil).is(200)
	refreshed := s.as(ada.post("/auth/refresh", nil).is(200).at("jwt"))
	refreshed.get("/me").is(200, "is_creator", "true")

	ada.post("/me/password", obj{"current_password": "wrong", "new_password": "new-password"}).is(400)
	ada.post("/me/password", obj{"current_password": password, "new_password": password}).is(422)
	ada.post("/me/password", obj{"current_password": password, "new_password": "new-password", "new_password_confirm": "x"}).is(422)
	ada.post("/me/password", obj{"current_password": password, "new_password": "new-password"}).is(204)
	refreshed.get("/me").refused(401, "sign in again")
	token.get("/runs").is(200)
	s.signIn("a@example.com", "new-password").is(200)
}

func TestAnAdminManagesUsers(t *testing.T) {
	s := start(t)
	member := s.member()
	token, me := member.tokenWith("runs:read"), member.get("/me")
	user := "/admin/users/" + me.at("user_id")

	s.do("PATCH", user+"/flags", obj{"is_admin": true}).is(200, "is_creator", "true")
	adminToken := member.tokenWith("admin")
	adminToken.get("/admin/users?role=admin").is(200, "total", "2")
	token.get("/admin/users").is(403)
	member.do("PATCH", user+"/flags", obj{"disabled": true}).refused(422, "yourself")
	member.do("PATCH", "/admin/users/"+s.get("/me").at("user_id")+"/flags", obj{"is_admin": false}).refused(422, "operator")
	member.post("/admin/users/"+s.get("/me").at("user_id")+"/password", obj{"password": password}).is(403)
	s.do("PATCH", user+"/flags", obj{"is_admin": false}).is(200)
	adminToken.get("/admin/users").is(403)
	adminToken.get("/runs").is(403)

	s.do("PATCH", user+"/flags", obj{"disabled": true}).is(200)
	token.get("/runs").refused(401, "disabled")
	s.signIn(me.at("email"), password).is(401)
	s.get("/admin/users?role=disabled&q="+strings.ToUpper(me.at("email"))).is(200, "total", "1")
	s.do("PATCH", user+"/flags", obj{"disabled": false}).is(200)
	member.get("/me").is(401)
	token.get("/runs").is(200)
	s.post(user+"/password", obj{"password": "reset-password"}).is(204)
	s.signIn(me.at("email"), "reset-password").is(200)
}

func TestSessionsAreSignedWithTheChosenSecretAndExpire(t *testing.T) {
	const secret = "0123456789abcdef0123456789abcdef"
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock, patchbaytest.WithEnv(env{"JWT_SECRET": secret, "JWT_EXPIRE_HOURS": "2"}))
	member := s.member()
	claims := jwt.MapClaims{}
	_, err := jwt.ParseWithClaims(member.token, claims, func(*jwt.Token) (any, error) { return []byte(secret), nil }, jwt.WithIssuer("openlinker"))
	equal(t, err, nil)
	for method, key := range map[jwt.SigningMethod]any{
		jwt.SigningMethodNone: jwt.UnsafeAllowNoneSignatureType, jwt.SigningMethodHS512: []byte(secret), jwt.SigningMethodHS256: []byte("other"),
	} {
		forged, _ := jwt.NewWithClaims(method, claims).SignedString(key)
		s.as(forged).get("/me").is(401)
	}
	clock.Advance(119 * time.Minute)
	member.get("/me").is(200)
	clock.Advance(2 * time.Minute)
	member.get("/me").refused(401, "expired")
}

func TestCredentialsAndOrderSurviveAClockPutBack(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	member := s.member()
	agent, token := member.addAgent(nil), member.tokenWith("agents:run", "runs:read")
	first := token.run(agent, obj{}).is(201).at("run_id")

	s = s.restart(withClock(clockwork.NewFakeClockAt(clock.Now().Add(-24 * time.Hour))))
	second := s.as(member.token).run(agent, obj{}).is(201).at("run_id")
	s.as(token.token).get("/runs").is(200, "items.0.id", second, "items.1.id", first)
}

func TestGuessingIsThrottledAndValidCredentialsAreNot(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	member := s.member()
	email := member.get("/me").at("email")
	revoked := member.post("/user-tokens", obj{"name": "old"})
	member.do("DELETE", "/user-tokens/"+revoked.at("id"), nil).is(204)

	// The header counts for nothing: no proxy is trusted.
	from := func(n int) caller { return s.with("X-Forwarded-For", fmt.Sprintf("192.0.2.%d", n)) }
	for n := range 20 {
		from(n).as(unique()).get("/me").is(401)
	}
	equal(t, from(99).as(unique()).get("/me").is(429, "error.code", "RATE_LIMITED").header.Get("Retry-After"), "1")
	member.get("/me").is(200)
	s.get("/me").is(200)
	s.as(revoked.at("plaintext_token")).get("/runs").refused(401, "revoked")

	for n := range 10 {
		from(n).signIn(email, "wrong-password").is(401)
	}
	equal(t, from(99).signIn(email, password).is(429).header.Get("Retry-After"), "30")
	s.signIn("other@example.com", "wrong-password").is(401)
	clock.Advance(30 * time.Second)
	s.signIn(email, password).is(200)
}

func TestClientsBehindATrustedProxyHaveTheirOwnAllowance(t *testing.T) {
	_, withFakeClock := fakeClock()
	s := start(t, withFakeClock, patchbaytest.WithConfig("[http]\ntrusted_proxies = ['127.0.0.1']\nrate_limit = 1\nrate_burst = 2"))
	for _, forwarded := range []string{"192.0.2.1", "198.51.100.7, 192.0.2.1, 127.0.0.1"} {
		s.with("X-Forwarded-For", forwarded).get("/me").is(200)
	}
	spent := s.with("X-Forwarded-For", "198.51.100.8, 192.0.2.1")
	spent.get("/me").refused(429, "http.rate_limit")
	spent.get("//readyz").is(200)
	s.with("X-Forwarded-For", "192.0.2.2").get("/me").is(200)
}
