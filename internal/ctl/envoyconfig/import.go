// Package envoyconfig turns the configuration of envoyproxy/ratelimit into rules.
package envoyconfig

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

// Note names something that the rules do differently, or not at all.
type Note struct {
	// Where is the first place that it concerns, and Count how many it does.
	Where string `json:"where"`
	Count int    `json:"count"`
	Text  string `json:"text"`
}

func (n Note) String() string {
	if n.Count > 1 {
		return fmt.Sprintf("%s and %d more: %s", n.Where, n.Count-1, n.Text)
	}
	return n.Where + ": " + n.Text
}

type importer struct {
	specs     []rulespec.Rule
	notes     []Note
	noteIndex map[string]int
	names     map[string]int // how often each rule name has been wanted
	domains   map[string]*domain
	// size is roughly the bytes of specs. Each repeats the path that leads to
	// it, so they can be far larger than the files.
	size int
}

// domain is what the files of one domain have in common.
type domain struct {
	name string
	top  siblings
	// named maps the name of a limit to the rules made from limits of that name.
	named     map[string][]string
	replacers []replacer
}

// replacer is a rule whose `replaces` awaits the names of all the domain's limits.
type replacer struct {
	at     place
	envoy  *rulespec.Envoy
	limits []string
}

// siblings is what has been seen of one list of descriptors.
type siblings struct {
	seen      map[ruleset.Entry]place
	wildcards map[string]int64 // by key
}

func newSiblings() siblings { return siblings{map[ruleset.Entry]place{}, map[string]int64{}} }

// Import returns rules that match and limit as the files do, with a note for
// everything that differs. Files that share a domain are merged. It refuses
// what envoyproxy/ratelimit would, naming the file, the line and the cause.
func Import(files ...File) (*rules.Set, []Note, error) {
	im := &importer{noteIndex: map[string]int{}, names: map[string]int{}, domains: map[string]*domain{}}
	for _, file := range files {
		if err := im.addFile(file); err != nil {
			return nil, nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(im.domains)) {
		if err := im.resolveReplaces(im.domains[name]); err != nil {
			return nil, nil, err
		}
	}
	set, err := ruleset.New(im.specs...)
	if err != nil {
		return nil, nil, err
	}
	return set, im.notes, nil
}

func (im *importer) addFile(file File) error {
	c, err := im.read(file)
	if err != nil {
		return err
	}
	d := im.domains[c.Domain]
	if d == nil {
		d = &domain{name: c.Domain, top: newSiblings(), named: map[string][]string{}}
		im.domains[c.Domain] = d
		// This rule counts the descriptors that carry their own limit.
		if _, err := im.addRule(place{file: file.Name}, d, nil, rulespec.Rule{LimitSpec: unlimited()}); err != nil {
			return err
		}
	}
	return im.addDescriptors(file.Name, d, nil, c.Descriptors, d.top)
}

func (im *importer) addDescriptors(file string, d *domain, path []rulespec.Entry, list []descriptor, level siblings) error {
	for _, item := range list {
		at := place{file, item.Key.Line}
		if err := im.leaveOut(at, item.Others); err != nil {
			return err
		}
		entry, err := im.entryOf(at, item, level)
		if err != nil {
			return err
		}
		if len(path) == rules.MaxDescriptorDepth {
			return at.errorf("descriptors nest more than %d deep", rules.MaxDescriptorDepth)
		}
		here := append(slices.Clip(path), entry)
		switch {
		case item.RateLimit != nil:
			err = im.addLimit(at, d, here, item)
		case len(item.Descriptors) == 0:
			// A leaf without a limit exempts its value from its siblings' limits.
			_, err = im.addRule(at, d, here, rulespec.Rule{LimitSpec: unlimited()})
		}
		if err != nil {
			return err
		}
		if err := im.addDescriptors(file, d, here, item.Descriptors, newSiblings()); err != nil {
			return err
		}
	}
	return nil
}

func (im *importer) entryOf(at place, item descriptor, level siblings) (rulespec.Entry, error) {
	entry := rulespec.Entry{Value: item.Value, ShareThreshold: item.ShareThreshold}
	if err := item.Key.Decode(&entry.Key); err != nil || entry.Key == "" {
		return entry, at.errorf("a descriptor has no key")
	}
	id := ruleset.Entry{Key: entry.Key, Value: entry.Value}
	if first, ok := level.seen[id]; ok {
		return entry, at.errorf("duplicate descriptor: key %q and value %q are already at %s", id.Key, id.Value, first)
	}
	level.seen[id] = at
	if strings.Contains(entry.Key, "*") {
		im.note(at, "a * in a key is matched as it stands; only values have wildcards")
	}
	switch {
	case strings.Contains(entry.Value, "*"):
		entry.Order = rulespec.CountOf(level.wildcards[entry.Key])
		level.wildcards[entry.Key]++
	case entry.ShareThreshold:
		return entry, at.errorf("share_threshold needs a value with a wildcard")
	}
	return entry, nil
}

func (im *importer) addLimit(at place, d *domain, path []rulespec.Entry, item descriptor) error {
	limit := item.RateLimit
	spec, err := im.specOf(at, limit)
	if err != nil {
		return err
	}
	spec.Shadow = item.ShadowMode
	if spec, err = im.addRule(at, d, path, spec); err != nil {
		return err
	}
	if limit.Name != "" {
		d.named[limit.Name] = append(d.named[limit.Name], spec.Name)
	}
	r := replacer{at: at, envoy: spec.Envoy}
	for _, replaced := range limit.Replaces {
		if err := im.leaveOut(at, replaced.Others); err != nil {
			return err
		}
		switch replaced.Name {
		case "":
			return at.errorf("an entry of replaces has no name")
		case limit.Name:
			return at.errorf("limit %q replaces itself", limit.Name)
		}
		r.limits = append(r.limits, replaced.Name)
	}
	d.replacers = append(d.replacers, r)
	return nil
}

func unlimited() rulespec.LimitSpec { return rulespec.LimitSpec{Limit: "unlimited"} }

// specOf picks the kind of rule that is closest to a fixed window of the limit's unit.
func (im *importer) specOf(at place, limit *rateLimit) (rulespec.Rule, error) {
	var spec rulespec.Rule
	if err := im.leaveOut(at, limit.Others); err != nil {
		return spec, err
	}
	var count uint32
	if n := limit.RequestsPerUnit; n.Decode(&count) != nil || n.ShortTag() == "!!float" {
		return spec, place{at.file, n.Line}.errorf("requests_per_unit %q is not a whole number from 0 to 4294967295, written without quotes", n.Value)
	}
	unit := strings.ToLower(limit.Unit)
	rate := fmt.Sprintf("%d/%s", count, unit)
	switch {
	case limit.Unlimited && unit != "":
		return spec, at.errorf("an unlimited limit cannot have a unit")
	case limit.Unlimited:
		return rulespec.Rule{LimitSpec: unlimited()}, nil
	case limit.RequestsPerUnit.IsZero():
		im.note(at, "a limit without requests_per_unit refuses everything, here as there")
	}
	switch unit {
	case "second", "minute":
		spec.Limit = rate
		im.note(at, "windows of a second or a minute become token buckets of the same rate and burst; "+
			"`strict: true` would cap every span of that length")
	case "hour", "day":
		spec.Quota = rate
	case "week":
		spec.Quota = rate
		im.note(at, "weeks start on Monday (UTC), not on Thursday")
	case "month":
		spec.Quota = rate
		im.note(at, "months are those of the calendar (UTC), not windows of 30 days")
	case "year":
		spec.Limit, spec.Strict = rate, true
		im.note(at, "a year is a sliding window of 365 days, not a fixed one")
	default:
		return spec, at.errorf("invalid unit %q: use second, minute, hour, day, week, month or year", limit.Unit)
	}
	// Envoy admits while its limiter is down, so the default of strict rules, deny, would be a surprise.
	spec.OnOutage = rules.Local.String()
	return spec, nil
}

func (im *importer) addRule(at place, d *domain, path []rulespec.Entry, spec rulespec.Rule) (rulespec.Rule, error) {
	if len(im.specs) == rules.MaxRules {
		return spec, at.errorf("there are more than %d limits", rules.MaxRules)
	}
	spec.Name, spec.Envoy = im.nameOf(d, path), &rulespec.Envoy{Domain: d.name, Descriptor: path}
	rule, err := ruleset.Compile(spec)
	if err != nil {
		return spec, at.errorf("%w", err)
	}
	im.specs = append(im.specs, spec)
	return spec, im.grow(at, ruleset.Size(rule))
}

func (im *importer) grow(at place, bytes int) error {
	im.size += bytes
	if im.size > rules.MaxBytes {
		return at.errorf("the rules would take more than %d MiB", rules.MaxBytes>>20)
	}
	return nil
}

// nameOf names a rule as envoyproxy/ratelimit names a limit's statistics, with
// ~2, ~3 and so on for names that would otherwise be the same.
func (im *importer) nameOf(d *domain, path []rulespec.Entry) string {
	const roomForSuffix = 8
	name := d.name
	for _, entry := range path {
		if len(name) > rules.MaxNameBytes {
			break
		}
		name += "." + entry.Key
		if entry.Value != "" {
			name += "_" + entry.Value
		}
	}
	name = strings.ToValidUTF8(name[:min(len(name), rules.MaxNameBytes-roomForSuffix)], "")
	name = strings.Map(func(r rune) rune {
		if r == '~' || r == ' ' || !unicode.IsPrint(r) {
			return '_'
		}
		return r
	}, name)
	im.names[name]++
	if im.names[name] > 1 {
		return name + "~" + strconv.Itoa(im.names[name])
	}
	return name
}

func (im *importer) resolveReplaces(d *domain) error {
	for _, r := range d.replacers {
		for _, name := range r.limits {
			if len(d.named[name]) == 0 {
				im.note(r.at, "replaces %q is left out: no limit in these files has that name", name)
			}
			// One more than the most is enough to be refused.
			room := rules.MaxReplaces + 1 - len(r.envoy.Replaces)
			for _, rule := range d.named[name][:min(room, len(d.named[name]))] {
				r.envoy.Replaces = append(r.envoy.Replaces, rule)
				if err := im.grow(r.at, len(rule)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (im *importer) note(at place, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if i, ok := im.noteIndex[text]; ok {
		im.notes[i].Count++
		return
	}
	im.noteIndex[text] = len(im.notes)
	im.notes = append(im.notes, Note{Where: at.String(), Count: 1, Text: text})
}
