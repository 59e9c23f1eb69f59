// Package liblog is what the agent and the client log in someone else's process.
package liblog

import (
	"log"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"
)

// Default returns the logger of a program that names none. It passes only
// errors, to wherever the standard logger writes.
func Default() *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message", ConsoleSeparator: " "})
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(standardLogger{}), zap.ErrorLevel))
}

type standardLogger struct{}

func (standardLogger) Write(line []byte) (int, error) {
	log.Printf("ration: %s", line)
	return len(line), nil
}

// NoRules returns a function that logs, at most once a minute, that a call found
// no rules. Most programs admit such a call, so it must not pass in silence.
func NoRules(to *zap.Logger) func(cause error) {
	rarely := &rate.Sometimes{Interval: time.Minute}
	return func(cause error) {
		rarely.Do(func() { to.Error("calls find no rules, so no limit is enforced", zap.Error(cause)) })
	}
}
