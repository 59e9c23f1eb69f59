package ctl

import (
	"fmt"
	"io"
	"time"

	"github.com/ration-limiter/ration/internal/allowance"
	"github.com/ration-limiter/ration/internal/leader/admin"
	"github.com/ration-limiter/ration/internal/ledger"
)

// writeLocality says how much of the rule is decided without an ask, and why the rest is not.
func writeLocality(w io.Writer, e admin.Explanation) {
	if e.Allowances.State == "" {
		return // The leader is older than allowances.
	}
	local, all := float64(e.RuleLately.Local), float64(e.RuleLately.Local)+float64(e.RuleLately.Asked)
	if all > 0 {
		row(w, "Local:", fmt.Sprintf("%.1f%% of the tokens that the rule admitted lately needed no ask", 100*local/all))
	}
	granted := allowance.State(e.Allowances.State) == allowance.Granted
	if granted {
		row(w, "Allowances:", allowancesText(e.Allowances))
	} else {
		row(w, "Allowances:", "none, because "+whyNoAllowances(e.Allowances))
	}
	switch state := ledger.KeyState(e.State); {
	case state == ledger.Open:
		row(w, "This key:", fmt.Sprintf("open, with %d set aside for allowances", e.SetAside))
	case state == ledger.Closed:
		aside := either(e.SetAside > 0, fmt.Sprintf("; %d are set aside until every host has confirmed that", e.SetAside), "")
		row(w, "This key:", "closed, because it is or was near its limit, so calls ask or use a share"+aside)
	case granted:
		row(w, "This key:", "has a limit of its own, which allowances do not cover, so calls ask or use a share")
	}
}

func allowancesText(a admin.Allowances) string {
	size := count(int(a.Largest), "token")
	if a.Smallest < a.Largest {
		size = fmt.Sprintf("%d to %s", a.Smallest, size)
	}
	hosts := count(a.Subscribers, "host")
	if a.Served < a.Subscribers {
		hosts = fmt.Sprintf("%d of %s", a.Served, hosts)
	}
	return fmt.Sprintf("%s of every open key for %s%s; %s closed", size, either(a.Served > 1, "each of ", ""), hosts, count(a.ClosedKeys, "key"))
}

func whyNoAllowances(a admin.Allowances) string {
	switch allowance.State(a.State) {
	case allowance.Strict:
		return "the rule is strict"
	case allowance.Quota:
		return "the rule is a quota"
	case allowance.Concurrency:
		return "the rule limits concurrency"
	case allowance.Unlimited:
		return "the rule's own keys have no limit"
	case allowance.Optimistic:
		return "the rule is optimistic, and so decides without them"
	case allowance.SmallBurst:
		return "the rule's burst is too small to divide"
	case allowance.NoSubscribers:
		return "no process has kept asking for several of the rule's keys"
	case allowance.TooManyHosts:
		return fmt.Sprintf("there are too many hosts for the burst: it can spare %d, and %s would need %d",
			a.Ceiling, count(a.Subscribers, "host"), a.Processes*a.Cost)
	case allowance.Withheld:
		return "what processes held when they died has yet to refill"
	case allowance.Resting:
		return fmt.Sprint("too many keys were near their limit, or there was no room to close one; they rest for another ",
			millis(a.RestMillis).Round(time.Second))
	case allowance.NoRoom:
		return "the rule has no room for more keys"
	case allowance.Edited:
		return "the rule has just been edited"
	case allowance.Unconfirmed:
		return "the leader cannot reach etcd"
	case allowance.Starting:
		return "the leader is still preparing them"
	}
	return "of " + a.State // The leader is newer than this program.
}
