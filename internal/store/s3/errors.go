package s3

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"io/fs"
	"net/http"
	"regexp"
	"time"

	"github.com/sluice-gateway/sluice/block"
	"github.com/sluice-gateway/sluice/internal/store"
	"github.com/sluice-gateway/sluice/internal/web"
)

var (
	codeForm   = regexp.MustCompile(`^[A-Z][a-z][A-Za-z.]{1,48}$`)
	regionForm = regexp.MustCompile(`^[A-Za-z0-9_-]{1,40}$`)
)

// failure consumes an answer that is no success, and says what it means.
// S3's own message is left out, since it may repeat the request's credentials.
func failure(res *http.Response, region string, signed bool) error {
	code := errorCode(res)
	switch status := res.StatusCode; {
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable, code == "SlowDown":
		return &block.BusyError{
			Reason:     cmp.Or(code, web.StatusLine(status)),
			RetryAfter: web.RetryAfter(res.Header.Get("Retry-After"), time.Now()),
		}
	case code == "NoSuchKey", code == "" && status == http.StatusNotFound && res.Request.Method != http.MethodPut:
		return fs.ErrNotExist
	}
	var err error = web.StatusError(res.StatusCode)
	if res.StatusCode == http.StatusForbidden && (code == "AccessDenied" || code == "") {
		err = fmt.Errorf("%w (%w)", err, store.ErrDenied)
	} else if code != "" {
		err = fmt.Errorf("%w (%s)", err, code)
	}
	if advice := adviceFor(res, code, region, signed); advice != "" {
		err = fmt.Errorf("%w: %s", err, advice)
	}
	return err
}

func errorCode(res *http.Response) string {
	var body struct{ Code string }
	if xml.Unmarshal(web.Discard(res), &body) != nil || !codeForm.MatchString(body.Code) {
		return ""
	}
	return body.Code
}

func adviceFor(res *http.Response, code, region string, signed bool) string {
	actual := res.Header.Get("X-Amz-Bucket-Region")
	switch {
	case code == "NoSuchBucket":
		return "the bucket does not exist"
	case res.StatusCode < http.StatusForbidden && actual != region && regionForm.MatchString(actual):
		return "set AWS_REGION to " + actual
	case code == "AuthorizationHeaderMalformed", code == "PermanentRedirect":
		return "check AWS_REGION"
	case code == "RequestTimeTooSkewed":
		return "this machine's clock is wrong"
	case res.StatusCode != http.StatusForbidden:
		return ""
	case !signed && (res.Request.Method == http.MethodPut || res.Request.Method == http.MethodDelete):
		return "no AWS credentials were found"
	case !signed:
		return "no AWS credentials were found, and either the bucket is not public, or it lacks the block and may not be listed"
	case code == "InvalidAccessKeyId", code == "SignatureDoesNotMatch":
		return "the AWS credentials are wrong"
	case res.Request.Method == http.MethodPut:
		return "the credentials need s3:PutObject"
	case res.Request.Method == http.MethodDelete:
		return "the credentials need s3:DeleteObject"
	}
	return "the credentials need s3:GetObject, and s3:ListBucket to tell a missing block from a forbidden one"
}
