package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/aws/smithy-go/encoding/httpbinding"
)

var (
	s3BucketForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,61}[A-Za-z0-9]$`)
	s3AmazonHost = regexp.MustCompile(`(?:^|\.)s3(?:-fips)?[.-](?:dualstack\.)?([a-z]+(?:-[a-z]+)+-[0-9]+)\.(?:vpce\.)?amazonaws\.com(?:\.cn)?$`)
)

// s3KeyTransforms turn a block's name into its object's. They are named as in
// the builds of go-ds-s3 that shard their keys.
var s3KeyTransforms = map[string]func(name string) string{
	"default":        func(name string) string { return name },
	"suffix":         func(name string) string { return name + "/data" },
	"next-to-last/2": func(name string) string { return name[len(name)-3:len(name)-1] + "/" + name },
}

// An s3Bucket says where objects are, and for which region to sign.
type s3Bucket struct {
	name      string
	prefix    string // empty, or with a slash at its end
	transform string // one of s3KeyTransforms
	root      string // the bucket's URL, with a slash at its end
	region    string
}

func (b s3Bucket) object(key string) string {
	return b.prefix + s3KeyTransforms[b.transform](flatfsName(key))
}

func (b s3Bucket) url(key string) string {
	return b.root + httpbinding.EscapePath(b.object(key), false)
}

// s3ParseURL never repeats text in an error, in case a key was put into it.
func s3ParseURL(text string) (b s3Bucket, err error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "s3" || u.Host == "" {
		return b, errors.New("an S3 URL is s3://bucket or s3://bucket/prefix")
	}
	query := u.Query()
	b.name, b.transform = u.Host, cmp.Or(query.Get("keyTransform"), "default")
	b.prefix = strings.TrimLeft(path.Clean("/"+u.Path)+"/", "/")
	query.Del("keyTransform")
	switch {
	case u.User != nil:
		err = errors.New("an S3 URL holds no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case u.Port() != "" || len(query) > 0 || u.Fragment != "":
		err = errors.New("an S3 URL holds only a bucket, a prefix and ?keyTransform=: set AWS_ENDPOINT_URL and AWS_REGION for the rest")
	case s3KeyTransforms[b.transform] == nil:
		err = errors.New("keyTransform is default, suffix or next-to-last/2")
	case !s3BucketForm.MatchString(b.name):
		err = fmt.Errorf("bucket %.70q: a name has 3 to 63 letters, digits, dots and dashes", b.name)
	}
	return b, err
}

// locate sets the bucket's address and region.
func (b *s3Bucket) locate(cfg s3Config) error {
	if b.region = cfg.Region; !s3RegionForm.MatchString(b.region) {
		return fmt.Errorf("AWS_REGION, AWS_DEFAULT_REGION or the profile gives %.50q, which is not a region such as us-east-1", b.region)
	}
	setting, address := cfg.endpoint()
	if address == "" {
		b.root = s3AmazonRoot(b.name, b.region)
		return nil
	}
	u, err := url.Parse(address)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return fmt.Errorf("%s must be a URL such as https://s3.example.com, without credentials or a query", setting)
	}
	if match := s3AmazonHost.FindStringSubmatch(u.Hostname()); match != nil && cfg.env.Region == "" {
		b.region = match[1]
	}
	b.root = u.Scheme + "://" + u.Host + httpbinding.EscapePath(path.Join("/", u.Path, b.name), false) + "/"
	return nil
}

func s3AmazonRoot(bucket, region string) string {
	host := "s3." + region + ".amazonaws.com"
	if strings.HasPrefix(region, "cn-") {
		host += ".cn"
	}
	// Such a name cannot be part of a host that Amazon's certificate covers.
	if strings.ContainsAny(bucket, "._") || bucket != strings.ToLower(bucket) {
		return "https://" + host + "/" + bucket + "/"
	}
	return "https://" + bucket + "." + host + "/"
}
