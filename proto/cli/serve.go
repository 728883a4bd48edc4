package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/lmittmann/tint"
	"github.com/spf13/cobra"

	"patchbay/app/account"
	"patchbay/app/config"
	"patchbay/proto/server"
)

// settings are the flags of a command that loads a server's config.
type settings struct {
	file, dataDir, listen string
	ephemeral             bool
}

func (s *settings) bind(command *cobra.Command) {
	command.Flags().StringVar(&s.file, "config", "", "the TOML config file (or PATCHBAY_CONFIG)")
	command.Flags().StringVar(&s.dataDir, "data", "", "the data folder (default ./data)")
}

func (c *console) load(s settings) (*config.Config, error) {
	return config.Load(config.Sources{
		File: s.file, Ephemeral: s.ephemeral, Getenv: c.getenv, LookupEnv: os.LookupEnv, Flags: map[string]string{"data_dir": s.dataDir, "listen": s.listen},
	})
}

func (c *console) serve() *cobra.Command {
	var flags settings
	var readyFile string
	command := &cobra.Command{
		Use: "serve", Short: "Run the server", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			loaded, err := c.load(flags)
			if err != nil {
				return err
			}
			return c.serveUntilDone(command.Context(), loaded, readyFile)
		},
	}
	flags.bind(command)
	command.Flags().StringVar(&flags.listen, "listen", "", "the address to listen on; port 0 picks a free one (default "+config.DefaultListen+")")
	command.Flags().BoolVar(&flags.ephemeral, "ephemeral", false, "keep nothing after the server stops")
	command.Flags().StringVar(&readyFile, "ready-file", "", "write the URL and an admin token here, once runs are served")
	command.MarkFlagsMutuallyExclusive("data", "ephemeral")
	return command
}

func (c *console) logger(level slog.Level) *slog.Logger {
	return slog.New(tint.NewTextHandler(c.stderr, &tint.Options{
		Level: level, TimeFormat: time.DateTime, NoColor: !isTerminal(c.stderr) || c.getenv("NO_COLOR") != "",
	}))
}

func (c *console) serveUntilDone(ctx context.Context, loaded *config.Config, readyFile string) error {
	log := c.logger(slog.Level(loaded.LogLevel))
	running, err := server.Start(ctx, server.Options{Config: loaded, ReadyFile: readyFile, Version: version(), Log: log})
	if err != nil {
		return err
	}
	log.Info("serving", "url", running.URL, "store", storeName(loaded), "version", version())
	if running.SetUpLink != "" {
		// Not a log line: the link must show at any log level.
		_ = c.print(fmt.Sprintf("\nTo create the first admin, open this link within %.0f minutes:\n\n    %s\n\n",
			account.SetUpLifetime.Minutes(), running.SetUpLink))
	}

	select {
	case <-ctx.Done():
	case err = <-running.Failed():
	}
	log.Info("stopping; calls in progress may finish", "seconds", loaded.ShutdownSeconds)
	return errors.Join(err, running.Close(context.WithoutCancel(ctx)))
}

func storeName(c *config.Config) string {
	switch {
	case c.Ephemeral:
		return "ephemeral"
	case c.DatabaseURL != "":
		return "postgres"
	default:
		return c.DataDir
	}
}
