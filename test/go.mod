// Tests and tools whose dependencies an embedder should never download. The
// module's path lies under host/ so that it may import host/internal.
module github.com/policyhost/policyhost/host/test

go 1.26.0

replace github.com/policyhost/policyhost => ../

require (
	github.com/chromedp/cdproto v0.161.4 // indirect
	github.com/chromedp/chromedp v0.24.8 // indirect
	github.com/go-json-experiment/json v0.0.0-20260213210345-44df1a37e875 // indirect
)
