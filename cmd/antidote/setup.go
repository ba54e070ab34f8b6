package main

import (
	"io"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/antidote-mq/antidote/adapters/jetstream"
	"github.com/antidote-mq/antidote/adapters/rabbitmq"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

// In each second, the log keeps the first lines of a text, and then a sample.
const (
	linesKept   = 100
	sampleOneIn = 100
)

// addConfigFlags makes cmd accept all of run's flags. Its help shows only
// --config and those that begin with one of the prefixes.
func addConfigFlags(cmd *cobra.Command, shown ...string) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags, cmd.Flags().SortFlags = false, false
	config.AddFlags(flags)
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Name != "config" && !slices.ContainsFunc(shown, func(prefix string) bool { return strings.HasPrefix(f.Name, prefix) }) {
			f.Hidden = true
		}
	})
	cmd.Flags().AddFlagSet(flags)
}

// loadConfig returns the configuration and a log, to which it has written any
// warnings. adjust may change the log's settings.
func loadConfig(cmd *cobra.Command, adjust func(config.Log) config.Log) (config.Config, *zap.Logger, error) {
	c, warnings, err := config.Load(cmd.Flags(), os.Environ())
	if err != nil {
		return c, nil, usageError{err}
	}
	log, err := newLog(cmd.ErrOrStderr(), adjust(c.Log))
	if err != nil {
		return c, nil, usageError{err}
	}
	for _, warning := range warnings {
		log.Warn("check the configuration", zap.String("warning", warning))
	}
	return c, log, nil
}

func asConfigured(c config.Log) config.Log { return c }

// interactiveLog makes the log quieter and plain, for a command that someone is watching.
func interactiveLog(c config.Log) config.Log {
	if c.Level == "info" {
		c.Level = "warn"
	}
	c.Format = "text"
	return c
}

func newLog(w io.Writer, c config.Log) (*zap.Logger, error) {
	level, err := zapcore.ParseLevel(c.Level)
	if err != nil {
		return nil, err
	}
	form := zap.NewProductionEncoderConfig()
	form.EncodeTime, form.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(form)
	if c.Format == "text" {
		encoder = zapcore.NewConsoleEncoder(form)
	}
	core := zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(w)), level)
	if buffer, ok := w.(*logBuffer); ok {
		buffer.log = zap.New(core)
	}
	return zap.New(zapcore.NewSamplerWithOptions(core, time.Second, linesKept, sampleOneIn)), nil
}

// openBroker picks the adapter. It does not wait for a connection.
func openBroker(c config.Config, log *zap.Logger) (broker.Broker, error) {
	open := rabbitmq.Open
	switch c.Broker.Kind {
	case config.RabbitMQ:
	case config.JetStream:
		open = jetstream.Open
	default:
		return nil, usagef("no broker is set; give --broker URL, ANTIDOTE_BROKER_URL, or broker.url in a --config file")
	}
	b, err := open(c.Broker, c.Storage, log)
	if err != nil {
		return nil, usageError{err}
	}
	return b, nil
}

// operatorCommand completes a command that acts through the broker.
func operatorCommand(cmd *cobra.Command, act func(op operator.Operator, out output, args []string) error) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	addConfigFlags(cmd, "broker")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withOperator(cmd, func(op operator.Operator) error {
			return act(op, output{Writer: cmd.OutOrStdout(), asJSON: *asJSON}, args)
		})
	}
	return cmd
}

// withOperator calls act with an operator on the broker that cmd's configuration names.
func withOperator(cmd *cobra.Command, act func(operator.Operator) error) error {
	c, log, err := loadConfig(cmd, interactiveLog)
	if err != nil {
		return err
	}
	b, err := openBroker(c, log)
	if err != nil {
		return err
	}
	defer b.Close()
	op := operator.Operator{Broker: b, Actor: actor(), Config: c, Log: log}
	for _, q := range c.Queues {
		op.Configured = append(op.Configured, q.Name)
	}
	return act(op)
}

// actor names whoever runs the command, as user@host. An image may have no
// name for its user.
func actor() string {
	name := strconv.Itoa(os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname()
	return name + "@" + host
}
