package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"

	"patchbay/app/fault"
)

// The variables of liki-agent-runtime that mean something outside a config.
const (
	// DropInVariable names a deployment, and makes the server stand in for that runtime.
	DropInVariable   = "LIKI_AGENT_RUNTIME_DEPLOYMENT_FILE"
	databaseVariable = "LIKI_AGENT_RUNTIME_DB_PATH"
)

// DropInName is the slug of the drop-in agent, and the name of its model.
const DropInName = "deployment"

// DropIn is what liki-agent-runtime's variables say beyond an agent and its model.
type DropIn struct {
	// Token is empty if callers need none.
	Token, SkillsRoot  string
	ToolTimeoutSeconds int
	// WantsFormat means that a way to ask for structured output was chosen.
	WantsFormat bool
}

// DropInDataDir returns the folder in which liki-agent-runtime would have its database, or "".
func DropInDataDir(getenv func(string) string) string {
	if getenv(DropInVariable) == "" || getenv(databaseVariable) == "" {
		return ""
	}
	return filepath.Dir(getenv(databaseVariable))
}

// likiReader reads variables by their names less LIKI_, and gathers what is wrong with them.
type likiReader struct {
	getenv func(string) string
	errs   []error
}

func (r *likiReader) text(name, fallback string) string {
	return cmp.Or(r.getenv("LIKI_"+name), fallback)
}

func (r *likiReader) check(name string, isGood bool, rule string) {
	if !isGood {
		r.errs = append(r.errs, fmt.Errorf("LIKI_%s %s", name, rule))
	}
}

func (r *likiReader) required(name string) string {
	r.check(name, r.text(name, "") != "", "is required")
	return r.text(name, "")
}

func (r *likiReader) oneOf(name string, allowed ...string) string {
	chosen := strings.ToLower(r.text(name, allowed[0]))
	r.errs = append(r.errs, fault.OneOf("LIKI_"+name, chosen, allowed...))
	return chosen
}

func (r *likiReader) number(name string, fallback, least, most int) (n int) {
	if err := parseInto(reflect.ValueOf(&n).Elem(), r.text(name, strconv.Itoa(fallback))); err != nil {
		r.check(name, false, "must be a whole number")
	}
	r.errs = append(r.errs, fault.Range("LIKI_"+name, n, least, most))
	return n
}

func (c *Config) readDropIn(getenv func(string) string) error {
	const day = 24 * 60 * 60
	r := &likiReader{getenv: getenv}
	c.DropIn = &DropIn{
		Token: r.text("AGENT_RUNTIME_INTERNAL_TOKEN", ""), SkillsRoot: r.text("AGENT_RUNTIME_SKILLS_ROOT", ""),
		ToolTimeoutSeconds: r.number("MCP_TIMEOUT_SECONDS", 30, 1, day),
	}
	if c.Listen = ":8083"; c.DropIn.Token == "" {
		c.Listen = "127.0.0.1:8083"
	}
	c.Listen, c.PublicURL = r.text("AGENT_RUNTIME_ADDR", c.Listen), r.text("AGENT_RUNTIME_PUBLIC_URL", c.PublicURL)
	c.DataDir, c.ShutdownSeconds = cmp.Or(DropInDataDir(getenv), c.DataDir), r.number("SHUTDOWN_TIMEOUT_SECONDS", 30, 1, day)
	r.check("LOG_LEVEL", c.LogLevel.UnmarshalText([]byte(r.text("LOG_LEVEL", "info"))) == nil, "must be one of debug, info, warn, error")
	r.oneOf("AGENT_RUNTIME_TOPOLOGY", "single")

	temperature, err := strconv.ParseFloat(r.text("LLM_TEMPERATURE", "0.2"), 64)
	r.check("LLM_TEMPERATURE", err == nil && temperature >= 0 && temperature <= 2, "must be a number from 0 to 2")
	model := &Model{
		URL: r.required("LLM_BASE_URL"), Model: r.required("LLM_MODEL"), Provider: r.required("LLM_PROVIDER"), APIKey: Secret{Value: r.text("LLM_API_KEY", "")},
		Temperature: &temperature, MaxOutputTokens: r.number("LLM_MAX_OUTPUT_TOKENS", 0, 0, 1<<31-1), TimeoutSeconds: r.number("LLM_TIMEOUT_SECONDS", 120, 1, day),
		StructuredOutput: r.oneOf("LLM_STRUCTURED_OUTPUT", "none", "json_schema", "json_object"),
	}
	r.errs = append(r.errs, checkURL("LIKI_LLM_BASE_URL", model.URL))
	if c.DropIn.WantsFormat = model.StructuredOutput != "none"; !c.DropIn.WantsFormat {
		if model.StructuredOutput = "json_object"; model.Provider == "openai" {
			model.StructuredOutput = "json_schema"
		}
	}
	if r.oneOf("ENV", "development", "production") == "production" {
		r.check("AGENT_RUNTIME_INTERNAL_TOKEN", c.DropIn.Token != "", "is required in production")
		r.check("LLM_API_KEY", model.APIKey.Value != "", "is required in production")
		r.check("LLM_BASE_URL", strings.HasPrefix(model.URL, "https://"), "must be https in production")
		r.check("AGENT_RUNTIME_SKILLS_ROOT", c.DropIn.SkillsRoot == "", "is only for development")
	}
	if c.Models[DropInName] != nil || c.Agents[DropInName] != nil {
		return fmt.Errorf("with %s set, the name %q is taken; give the config file's agent or model another", DropInVariable, DropInName)
	}
	c.Models, c.Agents = with(c.Models, model), with(c.Agents, &Agent{
		Hosted:         Hosted{Model: DropInName, Deployment: getenv(DropInVariable)},
		MaxConcurrency: new(r.number("MAX_CONCURRENT_RUNS", 32, 1, 1024)), TimeoutSeconds: new(r.number("RUN_TIMEOUT_SECONDS", 600, 1, day)),
	})
	return cmp.Or(r.errs...)
}

func with[T any](entries map[string]*T, dropIn *T) map[string]*T {
	if entries == nil {
		entries = map[string]*T{}
	}
	entries[DropInName] = dropIn
	return entries
}

func (c *Config) checkDropIn() error {
	host, _, _ := net.SplitHostPort(c.Listen)
	address, _ := netip.ParseAddr(host)
	if c.DropIn != nil && c.DropIn.Token == "" && host != "localhost" && !address.IsLoopback() {
		return errors.New("without LIKI_AGENT_RUNTIME_INTERNAL_TOKEN anyone could run the agent; set it, or listen on 127.0.0.1")
	}
	return nil
}
