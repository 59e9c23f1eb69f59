package rules

import (
	"fmt"
	"regexp"
	"sync"
	"time"
	_ "time/tzdata" // a zone must load on every host, also in an image built from scratch
)

// CalendarUnit is the length of a quota's period.
type CalendarUnit uint8

// The calendar's units. Weeks start on Monday.
const (
	Hour CalendarUnit = iota + 1
	Day
	Week
	Month
)

func (u CalendarUnit) String() string { return nameOf(u, "none", "hour", "day", "week", "month") }

// Calendar says when a quota turns. Equal calendars compare equal with ==.
type Calendar struct {
	Unit CalendarUnit
	// Zone is an IANA name such as Europe/Berlin; empty means UTC.
	Zone string
}

func (c Calendar) String() string {
	if c.Zone == "" {
		return c.Unit.String()
	}
	return c.Unit.String() + " in " + c.Zone
}

// End returns the end of the period that holds t: the first instant after t
// that belongs to the next one. An hour that the clocks repeat is two periods.
// A zone that does not exist, which no parsed rule has, counts as UTC.
func (c Calendar) End(t time.Time) time.Time {
	zone, err := loadZone(c.Zone)
	if err != nil {
		zone = time.UTC
	}
	t = t.In(zone)
	year, month, day := t.Date()
	switch c.Unit {
	case Day:
		day++
	case Week:
		day += 7 - (int(t.Weekday())+6)%7
	case Month:
		month, day = month+1, 1
	default:
		return t.Truncate(time.Second).Add(time.Duration(3600-60*t.Minute()-t.Second()) * time.Second)
	}
	return whenClocksReach(time.Date(year, month, day, 0, 0, 0, 0, time.UTC), t)
}

// whenClocksReach returns the first instant after t at which the clocks of t's
// zone show wall or later. time.Date will not do: where daylight saving skips
// or repeats midnight, it may pick either side.
func whenClocksReach(wall, t time.Time) time.Time {
	for {
		_, offset := t.Zone()
		reached := wall.Add(-time.Duration(offset) * time.Second).In(t.Location())
		if !reached.After(t) {
			return t
		}
		_, change := t.ZoneBounds()
		if !change.After(t) || reached.Before(change) {
			return reached
		}
		t = change
	}
}

// zoneName admits only what the embedded database can hold, and so not the
// extra files of a host's own (localtime, posix/…), which other hosts lack.
var zoneName = regexp.MustCompile(`^[A-Z][\w+-]*(/[A-Z][\w+-]*){0,2}$`)

// zones memoises time.LoadLocation, which reads a file on every call.
var zones sync.Map // a memo of constant data, bounded by the zone database

func loadZone(name string) (*time.Location, error) {
	if name == "" {
		return time.UTC, nil
	}
	memo, _ := zones.Load(name)
	if zone, ok := memo.(*time.Location); ok {
		return zone, nil
	}
	if zoneName.MatchString(name) && name != "Local" {
		if zone, err := time.LoadLocation(name); err == nil {
			zones.Store(name, zone)
			return zone, nil
		}
	}
	return nil, fmt.Errorf("unknown time zone %s: use an IANA name such as Europe/Berlin or UTC", quote(name))
}
