package ctl

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/ctl/envoyconfig"
	"github.com/ration-limiter/ration/internal/leader/admin"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

// readInput reads a file, or standard input for -, up to just past the largest that parses.
func readInput(path string) ([]byte, error) {
	input := os.Stdin
	if path != "-" {
		var err error
		if input, err = os.Open(path); err != nil {
			return nil, exitError{exitInvalid, err}
		}
		defer input.Close()
	}
	data, err := io.ReadAll(io.LimitReader(input, rules.MaxBytes+1))
	if err != nil {
		return nil, exitError{exitInvalid, err}
	}
	return data, nil
}

func readRules(path string) ([]byte, *rules.Set, error) {
	data, err := readInput(path)
	if err != nil {
		return nil, nil, err
	}
	set, err := rules.Parse(data)
	if err != nil {
		return nil, nil, exitWith(exitInvalid, "%s: %s", path, strings.ReplaceAll(err.Error(), "\n", "\n"+path+": "))
	}
	return data, set, nil
}

type validateCommand struct {
	Files []string `arg:"" name:"file" predictor:"file" help:"Rules files, or - for standard input."`
}

type validatedFile struct {
	File  string `json:"file"`
	Valid bool   `json:"valid"`
	admin.Validation
	Error string `json:"error,omitempty"`
}

func (c *validateCommand) Run(s *session) error {
	var files []validatedFile
	var failures []error
	for _, path := range c.Files {
		_, set, err := readRules(path)
		file := validatedFile{File: path, Valid: err == nil, Validation: admin.ValidationOf(set)}
		if err != nil {
			file.Error, failures = err.Error(), append(failures, err)
		}
		files = append(files, file)
	}
	return errors.Join(append(failures, s.show(files, func(w io.Writer) {
		for _, file := range files {
			if file.Valid {
				fmt.Fprintf(w, "%s is valid: %s, %s.\n", file.File, count(file.Rules, "rule"), count(file.Overrides, "override"))
				writeNotes(w, file.Notes)
			}
		}
	}))...)
}

type importCommand struct {
	Files []string `arg:"" name:"file" predictor:"file" help:"Configuration files of envoyproxy/ratelimit, or - for standard input."`
}

func (c *importCommand) Run(s *session) error {
	var files []envoyconfig.File
	for _, path := range c.Files {
		data, err := readInput(path)
		if err != nil {
			return err
		}
		files = append(files, envoyconfig.File{Name: path, Data: data})
	}
	set, notes, err := envoyconfig.Import(files...)
	if err != nil {
		return exitError{exitInvalid, err}
	}
	for _, note := range notes {
		fmt.Fprintln(s.errOut, "note:", note)
	}
	return s.showFile(ruleset.Specs(set)...)
}

type credentialsCommand struct {
	Dir  string   `arg:"" predictor:"file" help:"Where to write them. Nothing in it is overwritten."`
	Host []string `placeholder:"NAME" help:"Names and addresses at which the servers are reached, besides loopback."`
}

func (c *credentialsCommand) Run(s *session) error {
	paths, err := access.Generate(c.Dir, c.Host)
	if err != nil {
		return err
	}
	return s.show(map[string][]string{"files": paths}, func(w io.Writer) {
		fmt.Fprintln(w, strings.Join(paths, "\n"))
		fmt.Fprintf(w, "\nStart a server with  --tls-cert %[1]s/server.crt --tls-key %[1]s/server.key --tokens %[1]s/tokens\n"+
			"and reach it with    --ca-file %[1]s/ca.crt --token-file %[1]s/admin.token\n", strings.TrimSuffix(c.Dir, "/"))
	})
}
