// Package firstrun tests what a new user meets: init, doctor, the troubleshooting page, and a start
// with faulty files. test/board has the part that needs CAN interfaces.
package firstrun
