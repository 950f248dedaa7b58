from cltrain.cli import main

raise SystemExit(main())
