package verbs

// Face is embedded in agent.Agent under an unexported alias. It exports nothing,
// so the daemon can reach the verbs behind an agent and users cannot.
type Face struct{ agent *Agent }

// Face returns what Behind undoes.
func (a *Agent) Face() Face { return Face{a} }

func (f Face) behind() *Agent { return f.agent }

// Behind returns the verbs of an *agent.Agent.
func Behind(public interface{ behind() *Agent }) *Agent { return public.behind() }
