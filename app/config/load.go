package config

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// Sources are where settings come from. Flags win over the environment, and that over the file.
type Sources struct {
	// Flags holds values by their key in the file. An empty one is not set.
	Flags map[string]string
	// Getenv is like os.Getenv. Nil means an empty environment.
	Getenv func(name string) string
	// LookupEnv, if set, is like os.LookupEnv. Without it, a variable that is empty counts as not set.
	LookupEnv func(name string) (string, bool)
	// File is the path of the config file. Without it PATCHBAY_CONFIG is used, if set.
	File      string
	Ephemeral bool
}

// Load reads and checks the settings.
func Load(from Sources) (*Config, error) {
	getenv := func(name string) string {
		// In a CI job, these two belong to the program under test.
		if from.Getenv == nil || from.Ephemeral && (name == "PORT" || name == "DATABASE_URL") {
			return ""
		}
		return strings.TrimSpace(from.Getenv(name))
	}
	c := Default()
	c.From = from
	c.Ephemeral, c.File = from.Ephemeral, cmp.Or(from.File, getenv("PATCHBAY_CONFIG"))
	if c.File != "" {
		if err := c.readFile(); err != nil {
			return nil, fmt.Errorf("%s: %w", c.File, err)
		}
	}
	if port := getenv("PORT"); port != "" {
		c.Listen = ":" + port // a platform that sets PORT reaches the server from outside
	}
	if getenv(DropInVariable) != "" {
		if err := c.readDropIn(getenv); err != nil {
			return nil, err
		}
	}
	for _, setting := range c.Settings() {
		if err := setting.override(from.Flags, getenv); err != nil {
			return nil, err
		}
	}
	if c.Ephemeral {
		c.DatabaseURL = ""
	}
	if err := c.resolveSecrets(getenv); err != nil {
		return nil, err
	}
	return c, c.check()
}

// Reload reads the same sources again.
func (c *Config) Reload() (*Config, error) { return Load(c.From) }

// Variable returns an environment variable that a deployment names.
func (c *Config) Variable(name string) (value string, isSet bool) {
	if c.From.LookupEnv != nil {
		value, isSet = c.From.LookupEnv(name)
	} else if c.From.Getenv != nil {
		value = c.From.Getenv(name)
	}
	return strings.TrimSpace(value), isSet || value != ""
}

// ChangedFrom lists the keys of the settings that differ from an earlier config's.
func (c *Config) ChangedFrom(earlier *Config) (keys []string) {
	before := earlier.Settings()
	for i, setting := range c.Settings() {
		if !reflect.DeepEqual(setting.value.Interface(), before[i].value.Interface()) {
			keys = append(keys, setting.Key)
		}
	}
	return keys
}

// Source names where the declarations come from, for an error.
func (c *Config) Source() string { return cmp.Or(c.File, "the environment") }

// Setting is one row of the table.
type Setting struct {
	Key string
	// Variables lists its environment variables, the strongest first.
	Variables []string
	value     reflect.Value
}

// Settings lists every setting.
func (c *Config) Settings() []Setting { return settingsOf(reflect.ValueOf(c).Elem(), "") }

func settingsOf(table reflect.Value, prefix string) []Setting {
	var settings []Setting
	for field, value := range table.Fields() {
		key := prefix + field.Tag.Get("toml")
		switch {
		case key == "-" || value.Kind() == reflect.Map:
		case value.Kind() == reflect.Struct && field.Type.Name() == "":
			settings = append(settings, settingsOf(value, key+".")...)
		default:
			own := "PATCHBAY_" + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
			settings = append(settings, Setting{key, append([]string{own}, strings.Fields(field.Tag.Get("env"))...), value})
		}
	}
	return settings
}

func (s Setting) override(flags map[string]string, getenv func(string) string) error {
	source, text := s.Key, flags[s.Key]
	for _, variable := range s.Variables {
		if text == "" {
			source, text = variable, getenv(variable)
		}
	}
	if text == "" {
		return nil
	}
	if err := parseInto(s.value, text); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}

func parseInto(value reflect.Value, text string) (err error) {
	switch target := value.Addr().Interface().(type) {
	case *string:
		*target = text
	case *Secret:
		*target = Secret{Value: text}
	case *int:
		if *target, err = strconv.Atoi(text); err != nil {
			return fmt.Errorf("%q is not a whole number", text)
		}
	case *bool:
		if *target, err = strconv.ParseBool(text); err != nil {
			return fmt.Errorf("%q is neither true nor false", text)
		}
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	default: // a list, with commas or spaces between its items
		items := strings.Fields(strings.ReplaceAll(text, ",", " "))
		value.Set(reflect.MakeSlice(value.Type(), len(items), len(items)))
		for i, item := range items {
			err = errors.Join(err, parseInto(value.Index(i), item))
		}
	}
	return err
}
