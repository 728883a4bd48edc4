package config

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Secret is written in the file as "text", { env = "NAME" } or { file = "path" }.
type Secret struct {
	Value string

	variable, file string
}

// UnmarshalTOML implements toml.Unmarshaler.
func (s *Secret) UnmarshalTOML(value any) error {
	switch value := value.(type) {
	case string:
		s.Value = value
		return nil
	case map[string]any:
		s.variable, _ = value["env"].(string)
		s.file, _ = value["file"].(string)
		if len(value) == 1 && s.variable+s.file != "" {
			return nil
		}
	}
	return errors.New(`a secret must be "text", { env = "NAME" } or { file = "path" }`)
}

func (c *Config) resolveSecrets(getenv func(string) string) error {
	secrets := map[string]*Secret{}
	for _, setting := range c.Settings() {
		if secret, ok := reflect.TypeAssert[*Secret](setting.value.Addr()); ok {
			secrets[setting.Key] = secret
		}
	}
	for email, user := range c.Users {
		secrets[fmt.Sprintf("users.%q.password", email)] = &user.Password
	}
	for name, token := range c.Tokens {
		secrets["tokens."+name+".value"] = &token.Value
	}
	for slug, agent := range c.Agents {
		secrets["agents."+slug+".endpoint_auth_header"] = &agent.AuthHeader
		secrets["agents."+slug+".endpoint_signing_secret"] = &agent.SigningSecret
	}
	for name, model := range c.Models {
		secrets["models."+name+".api_key"] = &model.APIKey
	}
	for name, server := range c.MCPServers {
		secrets["mcp_servers."+name+".token"] = &server.Token
	}
	for name, target := range c.Targets {
		key := "delivery_targets." + name
		secrets[key+".url"], secrets[key+".secret"], secrets[key+".token"] = &target.URL, &target.Secret, &target.Token
	}
	for key, program := range c.programs() {
		for name, value := range program.Env {
			secrets[key+".env."+name] = value
		}
	}

	for _, key := range slices.Sorted(maps.Keys(secrets)) {
		secret := secrets[key]
		switch {
		case secret.variable != "":
			if secret.Value = getenv(secret.variable); secret.Value == "" {
				return fmt.Errorf("%s: the environment variable %s is not set", key, secret.variable)
			}
		case secret.file != "":
			text, err := readText(c.besideFile(secret.file))
			if err != nil {
				return fmt.Errorf("%s: %s: %w", key, c.besideFile(secret.file), err)
			}
			if secret.Value = strings.TrimSpace(text); secret.Value == "" {
				return fmt.Errorf("%s: %s is empty", key, c.besideFile(secret.file))
			}
		}
	}
	return nil
}
