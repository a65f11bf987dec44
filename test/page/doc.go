// Package page tests the web page of real gateways and a real cloud in Chromium.
package page
