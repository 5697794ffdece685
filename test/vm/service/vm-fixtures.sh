# The package under test, built as for a release.
make -s -C ../../.. package ARCH="$GOARCH" VERSION=0.0.0-vm
mv ../../../dist/procwitness_0.0.0~vm_"$GOARCH".deb "$OUT/procwitness.deb"
rm ../../../dist/procwitness-0.0.0[-~]vm*
