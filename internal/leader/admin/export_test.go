package admin

// Patterns lists every endpoint, so that a test can tell that it tries them all.
func Patterns() []string {
	var patterns []string
	for _, route := range new(api).routes() {
		patterns = append(patterns, route.pattern)
	}
	return patterns
}
