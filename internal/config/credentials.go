package config

// Credentials hold the text of files by their paths. A file that cannot be read
// is left out.
type Credentials map[string]string

// Credentials reads the upstreams' files of headers and certificates, for
// telling when they change.
func (c Config) Credentials() Credentials {
	all := Credentials{}
	for _, u := range c.Upstreams {
		for _, path := range []string{u.headersFile, u.caFile} {
			if path == "" {
				continue
			}
			if text, err := readText(path, maxCAFile); err == nil {
				all[path] = string(text)
			}
		}
	}
	return all
}
