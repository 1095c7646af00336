package config

import (
	"errors"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

type (
	upstreamURL  struct{ url *url.URL }
	upstreamURLs []upstreamURL
	routerURLs   []*url.URL
	bucketURL    string
	webhookURL   string
)

func parseUpstreamURLs(s string) (upstreamURLs, error) { return each(s, parseUpstreamURL) }

func parseUpstreamURL(s string) (upstreamURL, error) {
	var u *url.URL
	var err error
	switch scheme, rest, _ := strings.Cut(s, ":"); strings.ToLower(scheme) {
	case "http", "https":
		u, err = parseBaseURL(s, "/ipfs")
	case "s3":
		u, err = parseS3URL(s)
	case "gs":
		u, err = parseGSURL(s)
	case "oci", "oci+http":
		u, err = parseOCIURL(s)
	case "sftp":
		u, err = parseLoginURL(s, "sftp")
	case "ssh":
		u, err = parseTunnelURL(s)
	case "file":
		u, err = parseFileURL(rest)
	default:
		err = errors.New("want a URL that begins with http://, https://, file://, s3://, gs://, oci://, sftp:// or ssh://")
	}
	return upstreamURL{u}, err
}

func parseRouterURLs(s string) (routerURLs, error) {
	return each(s, func(entry string) (*url.URL, error) { return parseBaseURL(entry, "/routing/v1") })
}

func parseBucketURL(s string) (bucketURL, error) {
	u, err := parseS3URL(s)
	if err != nil {
		return "", err
	}
	return bucketURL(u.String()), nil
}

// parseWebhookURL leaves the path alone: to a receiver of posts, a trailing
// slash may matter.
func parseWebhookURL(s string) (webhookURL, error) {
	u, err := parseURL(s, "http", "https")
	if err != nil {
		return "", err
	}
	return webhookURL(u.String()), nil
}

// parseURL never passes on an error of net/url, which quotes its input.
func parseURL(s string, schemes ...string) (*url.URL, error) {
	u, err := url.Parse(s)
	switch {
	case err != nil && strings.Contains(s, "@"):
		return nil, errors.New("want a URL with any special characters in its password percent-encoded")
	case err != nil || !slices.Contains(schemes, u.Scheme) || !isHost(u.Hostname()):
		return nil, errors.New("want a URL that begins with " + strings.Join(schemes, ":// or ") + ":// and a host")
	case u.Port() != "" && !isPort(u.Port()):
		return nil, errors.New("want a port up to 65535")
	case strings.ContainsAny(s, " #") || strings.Contains(u.Path, "://") || strings.Contains(u.EscapedPath(), "@"):
		// Each is a sign of two URLs run together, or of a password read as a host.
		return nil, errors.New("want one URL, with any space, # or @ after its host percent-encoded")
	}
	u.Host = strings.ToLower(u.Host)
	return u, nil
}

// parseBaseURL takes off the route that the gateway adds by itself.
func parseBaseURL(s, route string) (*url.URL, error) {
	u, err := parseURL(s, "http", "https")
	if err != nil {
		return nil, err
	}
	for _, path := range []*string{&u.Path, &u.RawPath} {
		*path = strings.TrimRight(strings.TrimSuffix(strings.TrimRight(*path, "/"), route), "/")
	}
	return u, nil
}

func parseS3URL(s string) (*url.URL, error) {
	u, err := parseURL(s, "s3")
	if err != nil || u.User != nil || u.Port() != "" {
		return nil, errors.New("want s3://bucket or s3://bucket/prefix; credentials and the endpoint go in the AWS_ variables")
	}
	u.Path, u.RawPath = strings.TrimRight(u.Path, "/"), ""
	return u, nil
}

func parseGSURL(s string) (*url.URL, error) {
	u, err := parseURL(s, "gs")
	if err != nil || u.User != nil || u.Port() != "" || !hasOnly(u, "keyTransform") {
		return nil, errors.New("want gs://bucket or gs://bucket/prefix; credentials are Google's default ones")
	}
	u.Path, u.RawPath = strings.TrimRight(u.Path, "/"), ""
	return u, nil
}

func parseOCIURL(s string) (*url.URL, error) {
	u, err := parseURL(strings.Replace(s, "@sha256:", "%40sha256:", 1), "oci", "oci+http")
	if err != nil || u.User != nil || strings.Trim(u.Path, "/") == "" || !hasOnly(u) {
		return nil, errors.New("want oci://registry/repository or oci://registry/repository:tag; credentials go in Docker's config.json")
	}
	u.Path, u.RawPath = strings.TrimRight(u.Path, "/"), ""
	return u, nil
}

func parseLoginURL(s, scheme string) (*url.URL, error) {
	u, err := parseURL(s, scheme)
	if err != nil { // often it is written as for scp
		return nil, errors.New("want " + scheme + "://user@host/path or " + scheme + "://user@host:port/path, with any space, # or @ in the path percent-encoded")
	}
	if _, hasPassword := u.User.Password(); hasPassword || !hasOnly(u, "key", "known_hosts") {
		return nil, errors.New("want no password, and no options but ?key=FILE&known_hosts=FILE")
	}
	return u, nil
}

func parseTunnelURL(s string) (*url.URL, error) {
	u, err := parseLoginURL(s, "ssh")
	if err != nil {
		return nil, err
	}
	gateway, err := parseBaseURL("http:/"+u.Path, "/ipfs")
	if err != nil || gateway.Port() == "" {
		return nil, errors.New("want the gateway's address and port as the host sees them, as in ssh://user@host/127.0.0.1:8080")
	}
	u.Path, u.RawPath = "/"+gateway.Host+gateway.Path, ""
	return u, nil
}

// hasOnly reports whether u's query is sound, and has no other options.
func hasOnly(u *url.URL, options ...string) bool {
	query, err := url.ParseQuery(u.RawQuery)
	for _, option := range options {
		query.Del(option)
	}
	return err == nil && len(query) == 0
}

// parseFileURL takes what follows "file:". People write file://archive.car for a
// relative path and leave spaces unescaped, so it is read as a path.
func parseFileURL(rest string) (*url.URL, error) {
	if strings.HasPrefix(rest, "//localhost/") {
		rest = strings.TrimPrefix(rest, "//localhost")
	}
	path := strings.TrimPrefix(rest, "//")
	if unescaped, err := url.PathUnescape(path); err == nil {
		path = unescaped
	}
	absolute, err := filepath.Abs(path)
	if path == "" || err != nil {
		return nil, errors.New("want file:// and a path, such as file:///srv/site.car")
	}
	return &url.URL{Scheme: "file", Path: absolute}, nil
}

const hidden = "***"

var urlStart = regexp.MustCompile(`(?i)(^|[,\s])[\s"']*[a-z][a-z0-9+]*://`)

// redact hides the userinfo, path and query of all that looks like a URL in a
// value. It works on text, because its values are those that did not parse.
func redact(value string) string {
	var b strings.Builder
	end := 0
	for _, scheme := range urlStart.FindAllStringIndex(value, -1) {
		b.WriteString(redactAfterScheme(value[end:scheme[0]], end > 0))
		b.WriteString(value[scheme[0]:scheme[1]])
		end = scheme[1]
	}
	b.WriteString(redactAfterScheme(value[end:], end > 0))
	return b.String()
}

func redactAfterScheme(s string, hadScheme bool) string {
	if !hadScheme && !strings.ContainsAny(s, "@?") && !hostThenPath.MatchString(s) {
		return s
	}
	host, tail := s, ""
	if i := strings.IndexAny(s, "/?#"); i >= 0 {
		host, tail = s[:i], s[i:]
	}
	if strings.Contains(tail, "@") { // a password with a slash, or a token with an @
		return hidden
	}
	if i := strings.LastIndex(host, "@"); i >= 0 {
		host = hidden + host[i:]
	}
	if len(tail) > 1 {
		tail = tail[:1] + hidden
	}
	return host + tail
}

// hostThenPath matches a URL whose scheme is missing or misspelt, but not a
// rate, a network or a DNSLink entry.
var hostThenPath = regexp.MustCompile(`(?i)//|https?:/|:[0-9]+/|(^|[,\s])[a-z0-9.-]+\.[a-z]+/`)
