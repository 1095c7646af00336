package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"strings"

	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// An s3Bucket says where objects are, and for which region to sign.
type s3Bucket struct {
	base   string // the URL of an object without its name
	region string
}

func s3BucketAt(text string) (s3Bucket, error) {
	name, prefix, err := s3ParseURL(text)
	if err != nil {
		return s3Bucket{}, err
	}
	endpoint, err := s3EndpointFromEnv()
	if err != nil {
		return s3Bucket{}, err
	}
	variable, region := s3Env("AWS_REGION", "AWS_DEFAULT_REGION")
	if region == "" && endpoint != nil {
		region = s3utils.GetRegionFromURL(*endpoint)
	}
	if region = cmp.Or(region, "us-east-1"); !s3RegionForm.MatchString(region) {
		return s3Bucket{}, fmt.Errorf("%s is %.50q, which is not a region such as us-east-1", variable, region)
	}
	if endpoint == nil {
		endpoint = s3AmazonEndpoint(name, region)
	} else {
		endpoint.Path += "/" + name
	}
	folder := strings.TrimSuffix(path.Join("/", endpoint.Path, prefix), "/") + "/"
	return s3Bucket{base: endpoint.Scheme + "://" + endpoint.Host + s3utils.EncodePath(folder), region: region}, nil
}

// s3ParseURL never repeats text in an error, in case a key was put into it.
func s3ParseURL(text string) (bucket, prefix string, err error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "s3" || u.Host == "":
		return "", "", errors.New("an S3 URL is s3://bucket or s3://bucket/prefix")
	case u.User != nil:
		return "", "", errors.New("an S3 URL holds no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case u.Port() != "" || u.RawQuery != "" || u.Fragment != "":
		return "", "", errors.New("an S3 URL holds only a bucket and a prefix: set AWS_ENDPOINT_URL and AWS_REGION for the rest")
	}
	if err := s3utils.CheckValidBucketName(u.Host); err != nil {
		return "", "", fmt.Errorf("bucket %.70q: %w", u.Host, err)
	}
	return u.Host, path.Clean("/" + u.Path), nil
}

// s3EndpointFromEnv returns nil if none is set.
func s3EndpointFromEnv() (*url.URL, error) {
	variable, text := s3Env("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
	if text == "" {
		return nil, nil
	}
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return nil, fmt.Errorf("%s must be a URL such as https://s3.example.com, without credentials or a query", variable)
	}
	return u, nil
}

func s3AmazonEndpoint(bucket, region string) *url.URL {
	host := "s3." + region + ".amazonaws.com"
	if strings.HasPrefix(region, "cn-") {
		host += ".cn"
	}
	// Such a name cannot be part of a host that Amazon's certificate covers.
	if strings.ContainsAny(bucket, "._") || bucket != strings.ToLower(bucket) {
		return &url.URL{Scheme: "https", Host: host, Path: "/" + bucket}
	}
	return &url.URL{Scheme: "https", Host: bucket + "." + host}
}

// s3Env returns the first of the variables that has a value, without the spaces
// and quotes that an env file leaves around it.
func s3Env(names ...string) (name, value string) {
	for _, name := range names {
		if value := strings.Trim(os.Getenv(name), " \t\r\n\"'"); value != "" {
			return name, value
		}
	}
	return "", ""
}
