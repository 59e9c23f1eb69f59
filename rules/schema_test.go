package rules_test

import (
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

const schemaPath = "../docs/rules.schema.json"

func TestSchemaAgreesWithTheParser(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile(schemaPath)
	require.NoError(t, err)
	agree := func(text string, valid bool) {
		var document any
		require.NoError(t, yaml.Unmarshal([]byte(text), &document))
		encoded, err := json.Marshal(document)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(encoded, &document))
		_, err = rules.Parse([]byte(text))
		assert.Equal(t, valid, err == nil, "parser: %s: %v", text, err)
		err = schema.Validate(document)
		assert.Equal(t, valid, err == nil, "schema: %s: %v", text, err)
	}
	agree(everyField(t), true)
	agree("rules: []", true)
	agree("{}", false)
	for _, fields := range []string{
		"limit: 100 per Minute", "limit: 1_000 / s", "limit: .5/15min", "limit: Unlimited", "limit: 0/s, burst: 0",
		"quota: 5 per Day", "concurrency: 0, target_latency: 1m30s", "limit: 1/s, overrides: [{key: 42, limit: 1/s}]",
	} {
		agree("rules: [{name: a, "+fields+"}]", true)
	}
	for _, fields := range []string{
		"", "limit: 100", "limit: 1/fortnight", "limit: 1/s, quota: 1/day", "limit: 1/s, brust: 1", "limit: 1/s, burst: -1",
		"quota: 1/min", "quota: 1/day, burst: 1", "quota: 1/day, strict: true", "quota: 1/day, mode: optimistic",
		"limit: 1/s, strict: true, mode: optimistic", "limit: 1/s, strict: true, burst: 1", "limit: 1/s, timezone: UTC",
		"limit: 1/s, target_latency: 1s", "limit: 1/s, on_outage: open", "limit: 1/s, max_keys: 0",
		"limit: 1/s, overrides: [{limit: 1/s}]", "limit: 1/s, overrides: [{key: k}]", "limit: 1/s, envoy: {}",
		"limit: 1/s, envoy: {domain: d, descriptor: [{value: v}]}", "concurrency: 1, envoy: {domain: d}",
	} {
		agree("rules: [{name: a, "+fields+"}]", false)
	}

	page, err := os.ReadFile("../docs/rules.md")
	require.NoError(t, err)
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		agree(example[1], true)
	}
}

func TestSchemaHasExactlyTheFieldsOfTheFormat(t *testing.T) {
	data, err := os.ReadFile(schemaPath)
	require.NoError(t, err)
	var schema struct {
		Definitions map[string]struct{ Properties map[string]json.RawMessage }
	}
	require.NoError(t, json.Unmarshal(data, &schema))
	for name, spec := range map[string]reflect.Type{
		"rule": reflect.TypeFor[rulespec.Rule](), "override": reflect.TypeFor[rulespec.Override](),
		"envoy": reflect.TypeFor[rulespec.Envoy](), "entry": reflect.TypeFor[rulespec.Entry](),
	} {
		var fields []string
		for _, field := range reflect.VisibleFields(spec) {
			if tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); tag != "" {
				fields = append(fields, tag)
			}
		}
		assert.ElementsMatch(t, fields, slices.Collect(maps.Keys(schema.Definitions[name].Properties)), name)
	}
}
