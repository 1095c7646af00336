package s3

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/sluice-gateway/sluice/internal/store"
)

var (
	bucketForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,61}[A-Za-z0-9]$`)
	amazonHost = regexp.MustCompile(`(?:^|\.)s3(?:-fips)?[.-](?:dualstack\.)?([a-z]+(?:-[a-z]+)+-[0-9]+)\.(?:vpce\.)?amazonaws\.com(?:\.cn)?$`)
)

// An address says where objects are, and for which region to sign.
type address struct {
	store.Bucket
	root   string // the bucket's URL, with a slash at its end
	region string
}

func (b address) url(object string) string { return b.root + httpbinding.EscapePath(object, false) }

// parseURL never repeats text in an error, in case a key was put into it.
func parseURL(text string) (b address, err error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "s3" || u.Host == "" {
		return b, errors.New("an S3 URL is s3://bucket or s3://bucket/prefix")
	}
	query := u.Query()
	b.Bucket, err = store.BucketAt(u)
	query.Del("keyTransform")
	switch {
	case u.User != nil:
		err = errors.New("an S3 URL holds no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case u.Port() != "" || len(query) > 0 || u.Fragment != "":
		err = errors.New("an S3 URL holds only a bucket, a prefix and ?keyTransform=: set AWS_ENDPOINT_URL and AWS_REGION for the rest")
	case !bucketForm.MatchString(b.Name):
		err = fmt.Errorf("bucket %.70q: a name has 3 to 63 letters, digits, dots and dashes", b.Name)
	}
	return b, err
}

// locate sets the bucket's address and region.
func (b *address) locate(cfg settings) error {
	if b.region = cfg.Region; !regionForm.MatchString(b.region) {
		return fmt.Errorf("AWS_REGION, AWS_DEFAULT_REGION or the profile gives %.50q, which is not a region such as us-east-1", b.region)
	}
	setting, address := cfg.endpoint()
	if address == "" {
		b.root = amazonRoot(b.Name, b.region)
		return nil
	}
	u, err := url.Parse(address)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return fmt.Errorf("%s must be a URL such as https://s3.example.com, without credentials or a query", setting)
	}
	if match := amazonHost.FindStringSubmatch(u.Hostname()); match != nil && cfg.env.Region == "" {
		b.region = match[1]
	}
	b.root = u.Scheme + "://" + u.Host + httpbinding.EscapePath(path.Join("/", u.Path, b.Name), false) + "/"
	return nil
}

func amazonRoot(bucket, region string) string {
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
