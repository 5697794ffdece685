# The guest has no compiler.
(cd ../../testdata/runtimes/golang && GO111MODULE=off "$GO" build -ldflags='-s -w' -o "$OUT/scenes" scenes.go)
