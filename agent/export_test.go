package agent

import "github.com/ration-limiter/ration/internal/agent/driver"

// Over starts an agent on a transport of the test's own.
func Over(transport driver.Transport, options ...Option) (*Agent, error) {
	config, err := configure(options)
	if err != nil {
		return nil, err
	}
	return start(config, transport), nil
}
