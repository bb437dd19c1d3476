name: cases
profile: cases
on-run-start: ["set TimeZone = 'UTC'"]
