package upstream

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

func TestS3KeysServeUntilTheyExpireAndNeverGiveWayToNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys, fetches := aws.Credentials{AccessKeyID: "id", SecretAccessKey: "s", CanExpire: true, Expires: time.Now().Add(time.Hour)}, 0
		c := newS3Credentials(func(context.Context) (aws.Credentials, error) {
			if fetches++; fetches > 1 {
				time.Sleep(time.Second)
				return aws.Credentials{}, errNoCredentials
			}
			return keys, nil
		})
		defer c.close()
		for ; time.Now().Before(keys.Expires); time.Sleep(time.Minute) {
			start := time.Now()
			if got, err := c.get(t.Context()); err != nil || !got.HasKeys() || time.Since(start) > 0 {
				t.Fatalf("%v before they expire: %v, after %v", time.Until(keys.Expires), err, time.Since(start))
			}
		}
		if _, err := c.get(t.Context()); !errors.Is(err, errNoCredentials) {
			t.Errorf("after they expire: %v", err)
		}
	})
}

func TestS3AddressAndRegion(t *testing.T) {
	for _, c := range []struct{ bucket, endpoint, want string }{
		{"s3://blocks", "", "https://blocks.s3.us-east-2.amazonaws.com/ us-east-2"},
		{"s3://a.b", "", "https://s3.us-east-2.amazonaws.com/a.b/ us-east-2"},
		{"s3://blocks", "https://s3.dualstack.eu-west-1.amazonaws.com", "https://s3.dualstack.eu-west-1.amazonaws.com/blocks/ eu-west-1"},
		{"s3://blocks", "https://example.com/a b/", "https://example.com/a%20b/blocks/ us-east-2"},
	} {
		t.Setenv("AWS_ENDPOINT_URL_S3", c.endpoint)
		b, err := s3ParseURL(c.bucket)
		if err = errors.Join(err, b.locate(s3Config{Config: aws.Config{Region: "us-east-2"}})); err != nil || b.root+" "+b.region != c.want {
			t.Errorf("%+v: got %s %s, %v", c, b.root, b.region, err)
		}
	}
}
