// Package config reads a server's settings, and the users, tokens and agents that its file declares.
package config

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/keys"
)

// Config is the one table of settings. Each has a key in the file, and an environment
// variable made from that key, such as PATCHBAY_RUNS_MAX_QUEUED. An env tag names
// the variable that means the same to OpenLinker.
type Config struct {
	Listen          string `toml:"listen"`
	PublicURL       string `toml:"public_url" env:"API_URL"`
	FrontendURL     string `toml:"frontend_url" env:"FRONTEND_URL"`
	DataDir         string `toml:"data_dir"`
	DatabaseURL     string `toml:"database_url" env:"DATABASE_URL"`
	SecretKey       Secret `toml:"secret_key"`
	LogLevel        Level  `toml:"log_level" env:"LOG_LEVEL"`
	ShutdownSeconds int    `toml:"shutdown_seconds"`

	HTTP struct {
		TrustedProxies []Range  `toml:"trusted_proxies"`
		CORSOrigins    []string `toml:"cors_origins"`
		RateLimit      int      `toml:"rate_limit" env:"HTTP_RATE_LIMIT_RATE"`
		RateBurst      int      `toml:"rate_burst" env:"HTTP_RATE_LIMIT_BURST"`
	} `toml:"http"`

	Accounts struct {
		OpenSignUp          bool   `toml:"open_sign_up"`
		SelfServiceCreators bool   `toml:"self_service_creators"`
		SessionHours        int    `toml:"session_hours" env:"JWT_EXPIRE_HOURS"`
		JWTSecret           Secret `toml:"jwt_secret" env:"JWT_SECRET"`
		InternalToken       Secret `toml:"internal_token" env:"OPENLINKER_INTERNAL_TOKEN"`
	} `toml:"accounts"`

	Bootstrap struct {
		Email       string `toml:"email" env:"OPENLINKER_BOOTSTRAP_ADMIN_EMAIL"`
		Password    Secret `toml:"password" env:"OPENLINKER_BOOTSTRAP_ADMIN_PASSWORD"`
		DisplayName string `toml:"display_name" env:"OPENLINKER_BOOTSTRAP_ADMIN_DISPLAY_NAME"`
	} `toml:"bootstrap"`

	Runs struct {
		TimeoutSeconds int `toml:"timeout_seconds" env:"RUN_TIMEOUT_SECONDS"`
		MaxConcurrency int `toml:"max_concurrency"`
		MaxQueued      int `toml:"max_queued"`
	} `toml:"runs"`

	Workers struct {
		DispatchTimeoutSeconds int `toml:"dispatch_timeout_seconds"`
	} `toml:"workers"`

	MTLS struct {
		Enabled      bool   `toml:"enabled" env:"RUNTIME_MTLS_ENABLED"`
		Port         int    `toml:"port" env:"RUNTIME_MTLS_PORT"`
		URL          string `toml:"url" env:"RUNTIME_MTLS_API_URL"`
		PKIMode      string `toml:"pki_mode" env:"RUNTIME_PKI_MODE"`
		CertFile     string `toml:"cert_file" env:"RUNTIME_MTLS_CERT_FILE"`
		KeyFile      string `toml:"key_file" env:"RUNTIME_MTLS_KEY_FILE"`
		ClientCAFile string `toml:"client_ca_file" env:"RUNTIME_MTLS_CLIENT_CA_FILE"`
	} `toml:"mtls"`

	A2A struct {
		GRPCEnabled   bool   `toml:"grpc_enabled" env:"A2A_GRPC_ENABLED"`
		GRPCPort      int    `toml:"grpc_port" env:"A2A_GRPC_PORT"`
		GRPCPublicURL string `toml:"grpc_public_url" env:"A2A_GRPC_PUBLIC_URL"`
	} `toml:"a2a"`

	Egress struct {
		Allow         []Range `toml:"allow"`
		AllowLoopback bool    `toml:"allow_loopback" env:"ALLOW_LOCAL_HTTP_ENDPOINTS"`
	} `toml:"egress"`

	Monitor struct {
		Enabled         bool `toml:"enabled" env:"AVAILABILITY_MONITOR_ENABLED"`
		IntervalSeconds int  `toml:"interval_seconds" env:"AVAILABILITY_MONITOR_INTERVAL_SECONDS"`
		QuietSeconds    int  `toml:"quiet_seconds" env:"AVAILABILITY_MONITOR_STALE_SECONDS"`
		BatchSize       int  `toml:"batch_size" env:"AVAILABILITY_MONITOR_BATCH_SIZE"`
	} `toml:"monitor"`

	LLM struct {
		URL    string `toml:"url" env:"LLM_OPENAI_URL"`
		Model  string `toml:"model" env:"LLM_OPENAI_MODEL"`
		APIKey Secret `toml:"api_key" env:"LLM_OPENAI_API_KEY"`
	} `toml:"llm"`

	Users      map[string]*User      `toml:"users"`
	Tokens     map[string]*Token     `toml:"tokens"`
	Agents     map[string]*Agent     `toml:"agents"`
	MCPServers map[string]*MCPServer `toml:"mcp_servers"`
	Models     map[string]*Model     `toml:"models"`
	Targets    map[string]*Target    `toml:"delivery_targets"`

	// Ephemeral servers keep nothing. File is empty without a config file.
	Ephemeral bool   `toml:"-"`
	File      string `toml:"-"`
	// DropIn is nil unless the server stands in for liki-agent-runtime.
	DropIn *DropIn `toml:"-"`
	// From is where the config was read from.
	From Sources `toml:"-"`
}

// DefaultListen is where a server listens, and so where a client looks, unless told otherwise.
const DefaultListen = "127.0.0.1:8080"

// Default returns every setting at its default.
func Default() *Config {
	c := &Config{Listen: DefaultListen, DataDir: "data", ShutdownSeconds: 25}
	c.HTTP.RateBurst = 200
	c.Accounts.SelfServiceCreators, c.Accounts.SessionHours = true, 24
	c.Runs.TimeoutSeconds, c.Runs.MaxConcurrency, c.Runs.MaxQueued = 60, 256, 100_000
	c.Monitor.IntervalSeconds, c.Monitor.QuietSeconds, c.Monitor.BatchSize = 300, 900, 20
	c.Workers.DispatchTimeoutSeconds, c.MTLS.Port, c.MTLS.PKIMode = 600, 9443, "auto"
	c.A2A.GRPCPort, c.LLM.Model = 9090, "gpt-4o-mini"
	return c
}

func (c *Config) check() error {
	const day, year = 24 * 60 * 60, 365 * 24
	c.PublicURL, c.FrontendURL = strings.TrimRight(c.PublicURL, "/"), strings.TrimRight(c.FrontendURL, "/")
	errs := []error{
		checkListen(c.Listen),
		checkURL("public_url", c.PublicURL),
		checkURL("frontend_url", c.FrontendURL),
		checkURL("llm.url", c.LLM.URL),
		agent.CheckSecret("llm.api_key", c.LLM.APIKey.Value),
		fault.Length("data_dir", c.DataDir, 1, 4096),
		checkKey("secret_key", c.SecretKey.Value),
		checkKey("accounts.jwt_secret", c.Accounts.JWTSecret.Value),
		checkKey("accounts.internal_token", c.Accounts.InternalToken.Value),
		fault.Range("shutdown_seconds", c.ShutdownSeconds, 0, day),
		fault.Range("http.rate_limit", c.HTTP.RateLimit, 0, 1_000_000),
		fault.Range("http.rate_burst", c.HTTP.RateBurst, 1, 1_000_000),
		fault.Range("accounts.session_hours", c.Accounts.SessionHours, 1, year),
		fault.Range("runs.timeout_seconds", c.Runs.TimeoutSeconds, 1, agent.MaxTimeoutSeconds),
		fault.Range("runs.max_concurrency", c.Runs.MaxConcurrency, 1, agent.MaxConcurrency),
		fault.Range("runs.max_queued", c.Runs.MaxQueued, 1, 10_000_000),
		fault.Range("workers.dispatch_timeout_seconds", c.Workers.DispatchTimeoutSeconds, 1, 30*day),
		c.checkMTLS(),
		c.checkDropIn(),
		fault.Range("a2a.grpc_port", c.A2A.GRPCPort, 0, 65535),
		fault.Range("monitor.interval_seconds", c.Monitor.IntervalSeconds, 1, 7*day),
		fault.Range("monitor.quiet_seconds", c.Monitor.QuietSeconds, 0, 30*day),
		fault.Range("monitor.batch_size", c.Monitor.BatchSize, 1, 1000),
	}
	for _, origin := range c.HTTP.CORSOrigins {
		errs = append(errs, fault.Length("each of http.cors_origins", origin, 1, 2000), checkURL("each of http.cors_origins", origin))
	}
	if c.DatabaseURL != "" && !strings.HasPrefix(c.DatabaseURL, "postgres://") && !strings.HasPrefix(c.DatabaseURL, "postgresql://") {
		errs = append(errs, fault.Invalid.New("database_url (DATABASE_URL) must start with postgres://; leave it unset to use SQLite"))
	}
	if (c.Bootstrap.Email == "") != (c.Bootstrap.Password.Value == "") {
		errs = append(errs, fault.Invalid.New("bootstrap.email and bootstrap.password (OPENLINKER_BOOTSTRAP_ADMIN_*) go together; set both or neither"))
	}
	return cmp.Or(errs...)
}

func (c *Config) checkMTLS() error {
	m := &c.MTLS
	m.URL = strings.TrimRight(m.URL, "/")
	switch hasFiles := m.CertFile != "" && m.KeyFile != "" && m.ClientCAFile != ""; {
	case !m.Enabled:
		return nil
	case m.URL != "" && (!strings.HasPrefix(m.URL, "https://") || strings.Count(m.URL, "/") > 2):
		return fault.Invalid.New("mtls.url must be an https URL without a path, like https://example.com:9443")
	case m.PKIMode == "files" && !hasFiles:
		return fault.Invalid.New(`mtls.pki_mode = "files" needs cert_file, key_file and client_ca_file`)
	case m.PKIMode == "auto" && m.CertFile+m.KeyFile+m.ClientCAFile != "":
		return fault.Invalid.New(`the certificate files of mtls are used only with pki_mode = "files"; set that, or remove them`)
	}
	return cmp.Or(checkURL("mtls.url", m.URL), fault.Range("mtls.port", m.Port, 0, 65535), fault.OneOf("mtls.pki_mode", m.PKIMode, "auto", "files"))
}

func checkListen(address string) error {
	_, port, err := net.SplitHostPort(address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return fault.Invalid.New("listen must be a host and port, like %s or :8080, not %q", DefaultListen, address)
	}
	return nil
}

func checkURL(key, text string) error {
	if text == "" {
		return nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(text, "?#* ") {
		return fault.Invalid.New("%s must be an http or https URL without a query, like https://example.com", key)
	}
	return nil
}

func checkKey(key, value string) error {
	// OpenLinker's example env file has such placeholders, and they are long enough.
	if value != "" && (len(value) < keys.MinSecretLength || strings.HasPrefix(value, "replace-me")) {
		return fault.Invalid.New("%s must be a secret of your own, of at least %d characters; or leave it unset", key, keys.MinSecretLength)
	}
	return nil
}

// Range is an address, or a range of them in CIDR form.
type Range netip.Prefix

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Range) UnmarshalText(text []byte) error {
	prefix, err := netip.ParsePrefix(string(text))
	if address, addressErr := netip.ParseAddr(string(text)); addressErr == nil {
		prefix, err = address.Unmap().Prefix(address.Unmap().BitLen())
	}
	if err != nil {
		return fmt.Errorf("%q is not an IP address, or a range like 192.168.1.0/24", text)
	}
	*r = Range(prefix.Masked())
	return nil
}

// Prefixes converts ranges.
func Prefixes(ranges []Range) []netip.Prefix {
	prefixes := make([]netip.Prefix, len(ranges))
	for i, r := range ranges {
		prefixes[i] = netip.Prefix(r)
	}
	return prefixes
}

// Level is how much the server logs.
type Level slog.Level

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *Level) UnmarshalText(text []byte) error {
	if (*slog.Level)(l).UnmarshalText(text) != nil {
		return fmt.Errorf("%q is not one of debug, info, warn, error", text)
	}
	return nil
}
