package upstream

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"

	"github.com/sluice-gateway/sluice/block"
)

var (
	s3CodeForm   = regexp.MustCompile(`^[A-Z][a-z][A-Za-z.]{1,48}$`)
	s3RegionForm = regexp.MustCompile(`^[A-Za-z0-9_-]{1,40}$`)
)

// errS3Denied is the refusal that S3 also gives for a missing object.
var errS3Denied = errors.New("access denied")

// s3Failure consumes an answer that is no success, and says what it means.
// S3's own message is left out, since it may repeat the request's credentials.
func s3Failure(res *http.Response, region string, signed bool) error {
	code := s3ErrorCode(res)
	switch status := res.StatusCode; {
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable, code == "SlowDown":
		return &block.BusyError{
			Reason:     cmp.Or(code, statusLine(status)),
			RetryAfter: retryAfter(res.Header.Get("Retry-After"), time.Now()),
		}
	case code == "NoSuchKey", code == "" && status == http.StatusNotFound && res.Request.Method != http.MethodPut:
		return block.ErrNotFound
	}
	var err error = statusError(res.StatusCode)
	if res.StatusCode == http.StatusForbidden && (code == "AccessDenied" || code == "") {
		err = fmt.Errorf("%w (%w)", err, errS3Denied)
	} else if code != "" {
		err = fmt.Errorf("%w (%s)", err, code)
	}
	if advice := s3Advice(res, code, region, signed); advice != "" {
		err = fmt.Errorf("%w: %s", err, advice)
	}
	return err
}

func s3ErrorCode(res *http.Response) string {
	defer discard(res)
	var body struct{ Code string }
	if xml.NewDecoder(io.LimitReader(res.Body, maxErrorBody)).Decode(&body) != nil || !s3CodeForm.MatchString(body.Code) {
		return ""
	}
	return body.Code
}

func s3Advice(res *http.Response, code, region string, signed bool) string {
	actual := res.Header.Get("X-Amz-Bucket-Region")
	switch {
	case code == "NoSuchBucket":
		return "the bucket does not exist"
	case res.StatusCode < http.StatusForbidden && actual != region && s3RegionForm.MatchString(actual):
		return "set AWS_REGION to " + actual
	case code == "AuthorizationHeaderMalformed", code == "PermanentRedirect":
		return "check AWS_REGION"
	case code == "RequestTimeTooSkewed":
		return "this machine's clock is wrong"
	case res.StatusCode != http.StatusForbidden:
		return ""
	case !signed && res.Request.Method == http.MethodPut:
		return "no AWS credentials were found"
	case !signed:
		return "no AWS credentials were found, and either the bucket is not public, or it lacks the block and may not be listed"
	case code == "InvalidAccessKeyId", code == "SignatureDoesNotMatch":
		return "the AWS credentials are wrong"
	case res.Request.Method == http.MethodPut:
		return "the credentials need s3:PutObject"
	}
	return "the credentials need s3:GetObject, and s3:ListBucket to tell a missing block from a forbidden one"
}
